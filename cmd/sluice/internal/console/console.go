// Package console sends one prompt or a chat, and prints the answers. It serves both run, whose
// pipeline is in this process, and submit, whose pipeline is behind NATS.
package console

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/charset"
	"github.com/sluice/sluice/internal/wire"
)

// RunFunc runs one job to its end. onDelta is nil unless the job streams.
type RunFunc func(ctx context.Context, job client.Job, onDelta func(client.Delta) error) client.Result

// Console sends jobs and prints their answers.
type Console struct {
	Run RunFunc
	// Printed, if set, is called with each result once it is on the screen.
	Printed func(client.Result)

	Out      io.Writer // answers
	Notes    io.Writer // reasoning, warnings, and the chat's prompts and errors
	JSON     bool      // print results in place of text
	Terminal bool      // Out is one, so control characters are removed
}

// Ask runs one job and prints its answer. A job that failed is returned as an error.
func (c *Console) Ask(ctx context.Context, job client.Job) (client.Result, error) {
	if c.JSON {
		result := c.Run(ctx, job, nil)
		line, err := wire.Marshal(result)
		if err == nil {
			_, err = c.Out.Write(append(line, '\n'))
		}
		c.printed(result)
		return result, errors.Join(err, result.Err())
	}
	var writeErr error
	started, reasoning := false, false
	job.Stream = true
	result := c.Run(ctx, job, func(delta client.Delta) error {
		if delta.Reasoning != "" {
			reasoning = true
			fmt.Fprint(c.Notes, c.printable(delta.Reasoning))
		}
		if delta.Text != "" && reasoning {
			reasoning = false
			fmt.Fprint(c.Notes, "\n\n")
		}
		if delta.Text != "" {
			started = true
			_, writeErr = io.WriteString(c.Out, c.printable(delta.Text))
		}
		return writeErr
	})
	if writeErr == nil && (started || result.Error == nil) {
		_, writeErr = io.WriteString(c.Out, "\n")
	}
	for _, warning := range result.Warnings {
		fmt.Fprintln(c.Notes, "warning:", c.printable(warning))
	}
	c.printed(result)
	if writeErr != nil {
		return result, writeErr
	}
	return result, result.Err()
}

func (c *Console) printable(text string) string {
	if !c.Terminal {
		return text
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, text)
}

func (c *Console) printed(result client.Result) {
	if c.Printed != nil {
		c.Printed(result)
	}
}

// Chat answers each line of in as a user's turn after base's messages, until in or ctx ends.
func (c *Console) Chat(ctx context.Context, in io.Reader, encoding *charset.Encoding, base client.Job) error {
	fmt.Fprintln(c.Notes, "Type a message. /clear forgets the chat, and /exit or Ctrl-D ends it.")
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, wire.MaxJobBytes)
	history := base.Messages
	for {
		fmt.Fprint(c.Notes, "> ")
		scanned := make(chan bool, 1)
		go func() { scanned <- lines.Scan() }() // a read from a terminal cannot be cancelled
		select {
		case <-ctx.Done():
			fmt.Fprintln(c.Notes)
			return nil
		case more := <-scanned:
			if !more {
				fmt.Fprintln(c.Notes)
				return lines.Err()
			}
		}
		// Lines are decoded one by one, so that a bad one does not end the chat.
		text, err := charset.ReadAll(strings.NewReader(lines.Text()), encoding, wire.MaxJobBytes)
		if err != nil {
			fmt.Fprintln(c.Notes, "the message was not sent:", err)
		}
		line := strings.TrimSpace(string(text))
		switch line {
		case "":
		case "/exit":
			return nil
		case "/clear":
			history = base.Messages
		default:
			job := base
			job.Messages = withTurn(history, line)
			switch result, err := c.Ask(ctx, job); {
			case err == nil:
				history = append(job.Messages, client.Message{Role: "assistant", Content: result.Text})
			case ctx.Err() != nil:
				return nil //nolint:nilerr // Ctrl-C is a way to end a chat
			case result.Error == nil:
				return err
			default:
				fmt.Fprintln(c.Notes, c.printable(err.Error()))
			}
		}
	}
}

// withTurn returns history and then the user's line. Images that wait for their question join it.
func withTurn(history []client.Message, line string) []client.Message {
	turn := client.Message{Role: "user", Content: line}
	if last := len(history) - 1; last >= 0 && history[last].Role == "user" && history[last].Content == "" {
		turn.Images, history = history[last].Images, history[:last]
	}
	return append(slices.Clip(history), turn)
}
