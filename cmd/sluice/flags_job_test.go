package main

import (
	"testing"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/client"
)

func TestTheEffortOfTheCommandLineIsForChatsThatHaveNone(t *testing.T) {
	var f jobFlags
	flags := pflag.NewFlagSet("run", pflag.ContinueOnError)
	f.register(flags)
	check(t, flags.Parse([]string{"--reasoning-effort", "none"}))
	for _, c := range []struct {
		job  client.Job
		want string
	}{
		{client.Job{Prompt: client.Prompt{Text: "Hi"}}, "none"},
		{client.Job{Messages: []client.Message{{Role: "user", Content: "Hi"}}}, "none"},
		{client.Job{Prompt: client.Prompt{Text: "Hi"}, ReasoningEffort: "high"}, "high"},
		{client.Job{Prompt: client.Prompt{Text: "Hi"}, Raw: true}, ""},
		{client.Job{Prompt: client.Prompt{Tokens: []int32{1}}}, ""},
	} {
		if got := f.fill(c.job).ReasoningEffort; got != c.want {
			t.Errorf("%+v: got %q, want %q", c.job, got, c.want)
		}
	}
}
