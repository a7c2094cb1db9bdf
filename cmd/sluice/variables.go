package main

import (
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const variablePrefix = "SLUICE_"

// scriptVariables are read by the scripts that build and test Sluice.
var scriptVariables = []string{"SLUICE_CI_TOOLS", "SLUICE_CUDA_TOOLKIT"}

// serviceLink matches NAME=value as Kubernetes sets it in every pod, for each service such as sluice or sluice-nats.
// It leaves out SLUICE_PORT=8000, which is a user's.
var serviceLink = regexp.MustCompile(`^\w+_(SERVICE_HOST=|SERVICE_PORT\w*=|PORT_\d+_(TCP|UDP|SCTP)\w*=|PORT=(tcp|udp|sctp)://)`)

func variableOf(flag string) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// warnOfUnknownVariables names those that no command reads. It never logs a value, which may be a secret.
func (a *app) warnOfUnknownVariables(root *cobra.Command) {
	known := flagsBelow(root)
	for _, setting := range slices.Sorted(slices.Values(os.Environ())) {
		name, value, _ := strings.Cut(setting, "=")
		if runtime.GOOS == "windows" { // where case does not count
			name = strings.ToUpper(name)
		}
		rest, isOurs := strings.CutPrefix(strings.ToUpper(name), variablePrefix)
		if !isOurs {
			continue
		}
		isRead := slices.ContainsFunc(known, func(flag *pflag.Flag) bool { return variableOf(flag.Name) == name })
		if isRead || value == "" || slices.Contains(scriptVariables, name) || serviceLink.MatchString(setting) {
			continue
		}
		nearest := nearestFlag(strings.ToLower(strings.ReplaceAll(rest, "_", "-")), known)
		if rest == "MODELS" { // Ollama's is a folder, whereas a flag or a key of that name is a slip for model
			nearest = "cache-dir"
		}
		message := "ignoring an unknown variable"
		if nearest != "" {
			message += "; did you mean " + variableOf(nearest) + "?"
		}
		a.log.Warn(message, "variable", name)
	}
}

// warnOfUnusedAPIKey is for an HTTP server without a token. Other servers take their secret by this name, so its user
// may believe that the server is closed.
func (a *app) warnOfUnusedAPIKey() {
	if os.Getenv(variableOf("api-key")) != "" || slices.Contains(a.skippedKeys, "api-key") {
		a.log.Warn("this server requires no token: SLUICE_API_KEY and the key api-key are only for 'sluice bench'; " +
			"set SLUICE_TOKEN, or the key token, to require one")
	}
}
