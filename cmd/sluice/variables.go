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
		a.log.Warn("ignoring an unknown variable; did you mean "+variableOf(nearest)+"?", "variable", name)
	}
}
