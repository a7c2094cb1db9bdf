package main

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
)

func TestQueueListsCancelsAndForgets(t *testing.T) {
	t.Parallel()
	server := background(t, command(t, "orchestrator"))
	sender := client.New(connect(t, server.url("nats")), "").NewSender(nil)
	for _, job := range []client.Job{{ID: "1", Batch: "may 2024"}, {ID: "2", Batch: "may 2024"}, {ID: "1"}} {
		job.Prompt.Text = "Hi"
		_, err := sender.Send(t.Context(), &job)
		check(t, err)
	}
	for _, step := range []struct {
		args   []string
		status int
		want   string
	}{
		{[]string{"list", "--json"}, 0, `{"name":"may 2024","waiting":2,"answered":0,"failed":0,"cancelled":0,`},
		{[]string{"cancel", ""}, exitWrongCall, "a batch's name"},
		{[]string{"cancel", "may"}, exitFailed, `no batch "may"`},
		{[]string{"cancel", "may 2024"}, 0, "may 2024: 2 cancelled, 0 answered, 0 failed"},
		{[]string{"list"}, 0, "(no batch) │       1 │"},
		{[]string{"cancel", "--no-batch"}, 0, "(no batch): 1 cancelled"},
		{[]string{"forget", "may 2024"}, 0, "may 2024: forgotten"},
		{[]string{"forget", "may 2024"}, exitFailed, "no batch"},
	} {
		got := sluice(t, append([]string{"queue", "--nats", server.url("nats")}, step.args...)...)
		if got.status != step.status || !strings.Contains(got.stdout+got.stderr, step.want) {
			t.Errorf("%q gave %+v, want %q", step.args, got, step.want)
		}
	}
}
