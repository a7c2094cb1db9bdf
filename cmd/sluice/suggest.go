package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/text/spelling"
)

// peerFlags gives our names for settings of llama.cpp, vLLM and Ollama that are spelled quite differently.
var peerFlags = map[string]string{
	"host": "listen", "port": "listen", "api-key": "token", "ctx-size": "context", "max-model-len": "context",
	"parallel": "max-batch", "max-num-seqs": "max-batch", "ubatch-size": "prefill-chunk", "n-predict": "max-tokens",
	"temp": "temperature", "cache-type-k": "kv-type", "cache-type-v": "kv-type", "kv-cache-dtype": "kv-type",
	"spec-type": "speculate", "draft-max": "speculate", "speculative-config": "speculate",
	"num-parallel": "max-batch", "context-length": "context", "num-ctx": "context", "num-predict": "max-tokens",
	"kv-cache-type": "kv-type", "max-queue": "queue-limit", "origins": "allow-origin", "debug": "log-level",
}

// nearestFlag returns the one of the known flags that a user probably meant, or "".
func nearestFlag(name string, known []*pflag.Flag) string {
	var names []string
	for _, flag := range known {
		if !flag.Hidden {
			names = append(names, flag.Name)
		}
	}
	if slices.Contains(names, peerFlags[name]) {
		return peerFlags[name]
	}
	return spelling.Nearest(name, names)
}

func suggestFlag(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok || unknown.GetSpecifiedShortnames() != "" {
		return err
	}
	name := unknown.GetSpecifiedName()
	var owners []string
	for _, other := range cmd.Root().Commands() {
		if other.Flags().Lookup(name) != nil {
			owners = append(owners, other.Name())
		}
	}
	if len(owners) > 0 && cmd.Flags().Lookup(peerFlags[name]) == nil {
		return fmt.Errorf("%w; these commands have it: %s", err, strings.Join(owners, ", "))
	}
	if nearest := nearestFlag(name, settableFlags(cmd.Flags())); nearest != "" {
		return fmt.Errorf("%w; did you mean %q?", err, "--"+nearest)
	}
	return err
}

// peerCommands gives our commands for those of Ollama.
var peerCommands = map[string]string{"list": "models list", "ls": "models list", "rm": "models rm", "ps": "stats", "show": "inspect"}

// checkCommand refuses a command that does not exist, and returns its parent. It runs before cobra, which would blame the
// command's flags, make far-fetched suggestions, or only print help.
func checkCommand(root *cobra.Command, args []string) (*cobra.Command, error) {
	cmd, rest, _ := root.Find(args) // its error is the one to replace
	if cmd.Name() == "help" {
		cmd, rest, _ = root.Find(rest)
	}
	if !cmd.HasSubCommands() || len(rest) == 0 || strings.HasPrefix(rest[0], "-") || strings.HasPrefix(rest[0], cobra.ShellCompRequestCmd) {
		return cmd, nil
	}
	var names []string
	for _, child := range cmd.Commands() {
		if child.IsAvailableCommand() {
			names = append(names, child.Name())
		}
	}
	err := fmt.Errorf("unknown command %q for %q", rest[0], cmd.CommandPath())
	meant := spelling.Nearest(rest[0], names)
	if cmd == root {
		meant = cmp.Or(peerCommands[rest[0]], meant)
	}
	switch {
	case meant != "":
		err = fmt.Errorf("%w; did you mean %q?", err, cmd.CommandPath()+" "+meant)
	case cmd != root:
		err = fmt.Errorf("%w; use one of %s", err, strings.Join(names, ", "))
	}
	return cmd, err
}
