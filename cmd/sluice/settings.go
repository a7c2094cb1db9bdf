package main

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/text/charset"
)

const maxConfigBytes = 64 << 10

// applySettings fills the flags that the command line left out: first from variables, then from the config file,
// whose path may itself come from a variable. It returns the file's keys that belong to other commands.
func applySettings(cmd *cobra.Command) (skippedKeys []string, _ error) {
	flags := cmd.Flags()
	for _, flag := range settableFlags(flags) {
		name := flag.Name
		variable := variableOf(name)
		if value := os.Getenv(variable); value != "" && !flags.Changed(name) {
			if err := flags.Set(name, value); err != nil {
				return nil, fmt.Errorf("%s: %w", variable, err)
			}
		}
	}
	configPath, _ := expandHome(flags.Lookup("config").Value.String())
	if configPath == "" {
		return nil, nil
	}
	text, err := charset.ReadFile(configPath, nil, maxConfigBytes)
	if err != nil {
		return nil, fmt.Errorf("config file: %w", err)
	}
	if skippedKeys, err = applyConfig(cmd, string(text)); err != nil {
		return nil, fmt.Errorf("config file %s: %w", configPath, err)
	}
	return skippedKeys, nil
}

// applyConfig accepts the keys of every command, so that one file can serve them all.
func applyConfig(cmd *cobra.Command, text string) (skippedKeys []string, _ error) {
	config, err := parseConfig(text)
	if err != nil {
		return nil, err
	}
	known := flagsBelow(cmd.Root())
	flags := cmd.Flags()
	for _, key := range slices.Sorted(maps.Keys(config)) {
		name := strings.ReplaceAll(strings.TrimLeft(key, "-"), "_", "-")
		if !slices.ContainsFunc(known, func(flag *pflag.Flag) bool { return flag.Name == name }) {
			if nearest := nearestFlag(name, known); nearest != "" {
				return nil, fmt.Errorf("unknown key %q; did you mean %q?", key, nearest)
			}
			return nil, fmt.Errorf("unknown key %q", key)
		}
		if flags.Lookup(name) == nil {
			skippedKeys = append(skippedKeys, name)
			continue
		}
		if flags.Changed(name) {
			continue
		}
		if err := setFromYAML(flags, name, config[key]); err != nil {
			return nil, fmt.Errorf("line %d: %w", config[key].GetToken().Position.Line, err)
		}
	}
	return skippedKeys, nil
}

// parseConfig keeps values as nodes, because a flag must see the text as written: a token "0123" is not octal.
func parseConfig(text string) (map[string]ast.Node, error) {
	parsed, err := parser.ParseBytes([]byte(strings.ReplaceAll(text, "\r\n", "\n")), 0)
	if err != nil {
		return nil, fmt.Errorf("not YAML: %s", yaml.FormatError(err, false, false))
	}
	config := map[string]ast.Node{}
	for _, document := range parsed.Docs {
		switch body := document.Body.(type) {
		case nil, *ast.DirectiveNode:
		case *ast.MappingNode:
			for _, pair := range body.Values {
				config[pair.Key.GetToken().Value] = pair.Value
			}
		default:
			return nil, fmt.Errorf("line %d: expected keys with values, such as \"threads: 4\"", body.GetToken().Position.Line)
		}
	}
	return config, nil
}

func setFromYAML(flags *pflag.FlagSet, name string, node ast.Node) error {
	switch node := node.(type) {
	case *ast.NullNode:
		return nil
	case *ast.LiteralNode:
		return flags.Set(name, node.Value.Value)
	case *ast.StringNode, *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode:
		return flags.Set(name, node.GetToken().Value)
	case *ast.SequenceNode:
		if _, ok := flags.Lookup(name).Value.(pflag.SliceValue); !ok {
			return fmt.Errorf("%s takes one value, not a list", name)
		}
		for _, item := range node.Values {
			if err := setFromYAML(flags, name, item); err != nil {
				return err
			}
		}
		return nil
	}
	return fmt.Errorf("%s takes a plain value", name)
}

func settableFlags(flags *pflag.FlagSet) (settable []*pflag.Flag) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Name != "help" && flag.Name != "version" {
			settable = append(settable, flag)
		}
	})
	return settable
}

func flagsBelow(cmd *cobra.Command) []*pflag.Flag {
	settable := settableFlags(cmd.LocalFlags())
	for _, child := range cmd.Commands() {
		settable = append(settable, flagsBelow(child)...)
	}
	return settable
}
