package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"
)

// flagGroup is a heading in --help.
type flagGroup string

const (
	commandGroup  flagGroup = "Flags" // those that only one command has
	promptGroup   flagGroup = "Prompt and answer"
	modelGroup    flagGroup = "Model"
	httpGroup     flagGroup = "HTTP"
	samplingGroup flagGroup = "Sampling"
	jobsFileGroup flagGroup = "A file of jobs"
	engineGroup   flagGroup = "Memory and speed"
	expertGroup   flagGroup = "Expert cache"
	gpuGroup      flagGroup = "GPU"
	imageGroup    flagGroup = "Images"
	jobGroup      flagGroup = "Limits and order of jobs"
	queueGroup    flagGroup = "Stored data"
	workerGroup   flagGroup = "Stages and workers"
	stopGroup     flagGroup = "Stopping"
	natsGroup     flagGroup = "NATS"
	generalGroup  flagGroup = "Log and settings"
	noGroup       flagGroup = "Other flags"
)

// flagGroups is the order in --help, the most used first.
var flagGroups = []flagGroup{
	commandGroup, promptGroup, modelGroup, httpGroup, samplingGroup, jobsFileGroup, engineGroup, expertGroup, gpuGroup, imageGroup,
	jobGroup, queueGroup, workerGroup, stopGroup, natsGroup, noGroup, generalGroup,
}

const groupAnnotation = "group"

// open puts the flags that are registered from now until end in the group, but for those of a group that is opened meanwhile:
//
//	defer modelGroup.open(flags)()
func (g flagGroup) open(flags *pflag.FlagSet) (end func()) {
	earlier := settableFlags(flags)
	return func() {
		for _, flag := range settableFlags(flags) {
			if groupOf(flag) == noGroup && !slices.Contains(earlier, flag) {
				_ = flags.SetAnnotation(flag.Name, groupAnnotation, []string{string(g)}) // the flag exists
			}
		}
	}
}

func groupOf(flag *pflag.Flag) flagGroup {
	if names := flag.Annotations[groupAnnotation]; names != nil {
		return flagGroup(names[0])
	}
	if flag.Annotations[cobra.FlagSetByCobraAnnotation] != nil { // --help and --version
		return generalGroup
	}
	return noGroup
}

// pipedColumns is the width of --help without a terminal.
const pipedColumns = 120

func showHelp(cmd *cobra.Command, _ []string) error { return cmd.Help() }

// printUsage is the part of --help that follows a command's description.
func printUsage(cmd *cobra.Command) error {
	var out strings.Builder
	if cmd.HasAvailableSubCommands() {
		fmt.Fprintf(&out, "Usage:\n  %s COMMAND [flags]\n", cmd.CommandPath())
	} else {
		fmt.Fprintf(&out, "Usage:\n  %s\n", cmd.UseLine())
	}
	if cmd.HasExample() {
		fmt.Fprintf(&out, "\nExamples:\n%s\n", cmd.Example)
	}
	if cmd.HasAvailableSubCommands() {
		out.WriteString("\nCommands, each with a --help of its own:\n")
		for _, child := range cmd.Commands() {
			if child.IsAvailableCommand() {
				fmt.Fprintf(&out, "  %-*s %s\n", child.NamePadding(), child.Name(), child.Short)
			}
		}
	}
	columns, _, _ := term.GetSize(int(os.Stdout.Fd())) // 0 unless it is a terminal
	for _, group := range flagGroups {
		if flags := group.flagsOf(cmd); flags.HasAvailableFlags() {
			fmt.Fprintf(&out, "\n%s:\n%s", group, flags.FlagUsagesWrapped(cmp.Or(columns, pipedColumns)))
		}
	}
	_, err := io.WriteString(cmd.OutOrStderr(), out.String())
	return err
}

// flagsOf returns the group's flags in the order in which they were registered.
func (g flagGroup) flagsOf(cmd *cobra.Command) *pflag.FlagSet {
	all, own := cmd.Flags(), pflag.NewFlagSet("", pflag.ContinueOnError)
	all.SortFlags, own.SortFlags = false, false
	all.VisitAll(func(flag *pflag.Flag) {
		if groupOf(flag) == g {
			own.AddFlag(flag)
		}
	})
	return own
}
