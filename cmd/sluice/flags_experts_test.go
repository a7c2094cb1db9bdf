package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestPackTakesOneValueOrSeveral(t *testing.T) {
	for _, c := range []struct {
		args, variable, config string
		want                   []string // nil for an error
	}{
		{want: []string{""}},
		{args: "--pack OFF", want: []string{"off"}},
		{args: "--pack a,b:c --pack d", variable: "e", config: "pack: f", want: []string{"a,b:c", "d"}},
		{variable: "a,b:c", config: "pack: [d, e]", want: []string{"a,b:c"}},
		{config: "pack: a,b", want: []string{"a,b"}},
		{config: "pack: false", want: []string{"off"}},
		{config: "pack: ['a,b', c]", want: []string{"a,b", "c"}},
		{args: "--pack auto --pack a"},
		{config: "pack: [a, off]"},
		{args: strings.Repeat("--pack a ", maxPacks+1)},
	} {
		t.Setenv("SLUICE_PACK", c.variable)
		var f expertFlags
		cmd := &cobra.Command{}
		f.register(cmd.Flags())
		cmd.Flags().String("config", "", "")
		err := cmd.Flags().Parse(strings.Fields(c.args))
		if err == nil {
			_, err = applySettings(cmd)
		}
		if err == nil {
			_, err = applyConfig(cmd, c.config)
		}
		options := f.options("")
		got := append([]string{options.Pack}, options.PackCopies...)
		if (err != nil) != (c.want == nil) || err == nil && !slices.Equal(got, c.want) {
			t.Errorf("%+v gave %q, %v", c, got, err)
		}
	}
}
