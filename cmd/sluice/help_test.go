package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func commandsBelow(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, child := range cmd.Commands() {
		all = append(all, commandsBelow(child)...)
	}
	return all
}

// helpOf returns the headings of a command's --help, and the flags under each.
func helpOf(t *testing.T, root *cobra.Command, args ...string) (headings []string, flags map[string][]string) {
	t.Helper()
	var out strings.Builder
	root.SetOut(&out)
	root.SetArgs(append(args, "--help"))
	check(t, root.Execute())
	flags = map[string][]string{}
	for section := range strings.SplitSeq(out.String(), "\n\n") {
		heading, body, _ := strings.Cut(section, ":\n")
		if names := captures(`(?m)^  (?:-\w,|   ) --([\w-]+)`, body); names != nil {
			headings, flags[heading] = append(headings, heading), names
		}
	}
	return headings, flags
}

func TestHelpShowsEveryFlagOnceAndInAGroup(t *testing.T) {
	t.Parallel()
	for _, cmd := range commandsBelow(rootCommand(&app{})) {
		_, groups := helpOf(t, rootCommand(&app{}), strings.Fields(cmd.CommandPath())[1:]...)
		if ungrouped := groups[string(noGroup)]; ungrouped != nil {
			t.Errorf("%s: %v have no group: register them after `defer commandGroup.open(flags)()`, or another of help.go",
				cmd.CommandPath(), ungrouped)
		}
		var shown []string
		for _, names := range groups {
			shown = append(shown, names...)
		}
		for _, flag := range append(settableFlags(cmd.LocalFlags()), settableFlags(cmd.InheritedFlags())...) {
			others := slices.DeleteFunc(slices.Clone(shown), func(name string) bool { return name == flag.Name })
			if times := len(shown) - len(others); times > 1 || flag.Hidden != (times == 0) {
				t.Errorf("%s shows --%s %d times", cmd.CommandPath(), flag.Name, times)
			}
		}
	}
}

func TestHelpStartsWithTheMostUsedFlags(t *testing.T) {
	t.Parallel()
	for command, want := range map[string]string{"run": "max-tokens", "serve": "model", "orchestrator": "listen", "worker": "stage"} {
		if headings, flags := helpOf(t, rootCommand(&app{}), command); flags[headings[0]][0] != want {
			t.Errorf("%s starts with %v", command, flags[headings[0]])
		}
	}
}

func TestHelpShowsAFlagThatHasNoGroup(t *testing.T) {
	t.Parallel()
	root := rootCommand(&app{})
	run, _, err := root.Find([]string{"run"})
	check(t, err)
	run.Flags().Bool("forgotten", false, "")
	if _, flags := helpOf(t, root, "run"); !slices.Equal(flags["Other flags"], []string{"forgotten"}) {
		t.Errorf("got %v", flags)
	}
}

func TestHelpWithoutATerminalFitsIn120Columns(t *testing.T) {
	t.Parallel()
	for _, cmd := range commandsBelow(rootCommand(&app{})) {
		for line := range strings.SplitSeq(sluice(t, append(strings.Fields(cmd.CommandPath())[1:], "--help")...).succeeded(t), "\n") {
			if columns := len([]rune(line)); columns > 120 {
				t.Errorf("%s has a line of %d columns: %s", cmd.CommandPath(), columns, line)
			}
		}
	}
}
