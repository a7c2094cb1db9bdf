package console

import (
	"context"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire/protocol"
)

func TestChatKeepsTheTurnsThatSucceeded(t *testing.T) {
	var out strings.Builder
	var sent []string
	c := Console{Out: &out, Notes: io.Discard, Terminal: true}
	c.Run = func(_ context.Context, job client.Job, onDelta func(client.Delta) error) client.Result {
		var turns []string
		for _, message := range job.Messages {
			turns = append(turns, message.Content)
		}
		sent = append(sent, strings.Join(turns, " "))
		last := turns[len(turns)-1]
		if last == "long" {
			return protocol.Failure("", client.ErrContextExceeded)
		}
		if err := onDelta(client.Delta{Text: "\x1b" + strings.ToUpper(last)}); err != nil {
			t.Error(err)
		}
		return client.Result{Text: strings.ToUpper(last)}
	}
	base := client.Job{Messages: []client.Message{{Role: "system", Content: "s"}}}
	if err := c.Chat(t.Context(), strings.NewReader("a\n\nlong\ncaf\xe9\nb\r\n/clear\nc\n/exit\nd\n"), nil, base); err != nil {
		t.Fatal(err)
	}
	if want := []string{"s a", "s a A long", "s a A b", "s c"}; !slices.Equal(sent, want) || out.String() != "A\nB\nC\n" {
		t.Errorf("sent %q and printed %q", sent, out.String())
	}
}

func TestAnAnswerInTextShowsItsWarnings(t *testing.T) {
	var notes strings.Builder
	c := Console{Out: io.Discard, Notes: &notes, Run: func(context.Context, client.Job, func(client.Delta) error) client.Result {
		return client.Result{Warnings: []string{"the voice is missing"}}
	}}
	if _, err := c.Ask(t.Context(), client.Job{}); err != nil || notes.String() != "warning: the voice is missing\n" {
		t.Errorf("got %q and %v", notes.String(), err)
	}
}
