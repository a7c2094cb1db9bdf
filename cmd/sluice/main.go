// Sluice serves mixture-of-experts language models as a pipeline of stages on NATS.
//
// Each subcommand is in cmd_NAME.go, and each group of flags that commands share is in flags_NAME.go. See docs/cli.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"syscall"

	"github.com/sluice/sluice/client"
)

const (
	exitFailed    = 1 // a job, or the command's work, failed
	exitWrongCall = 2
	exitNoReader  = 128 + int(syscall.SIGPIPE) // what a shell shows for a process that SIGPIPE has ended
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks for an orderly stop. The second has its usual effect.
	context.AfterFunc(ctx, stop)

	// OpenTelemetry's way to hand a trace to a command.
	ctx = client.WithTraceContext(ctx, os.Getenv("TRACEPARENT"), os.Getenv("TRACESTATE"))

	a := &app{}
	cmd, err := execute(ctx, rootCommand(a), os.Args[1:])
	if err == nil {
		return
	}
	failed, ok := errors.AsType[*fs.PathError](err)
	if ok && failed.Path == os.Stdout.Name() && errors.Is(failed, syscall.EPIPE) {
		os.Exit(exitNoReader)
	}
	if ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, client.ErrCancelled)) {
		err = errors.New("interrupted")
	}
	if !a.started || errors.As(err, new(wrongCallError)) {
		a.report(fmt.Errorf("%w (see '%s --help')", err, cmd.CommandPath()))
		os.Exit(exitWrongCall)
	}
	a.report(err)
	os.Exit(exitFailed)
}

// wrongCallError is a mistake on the command line that a command finds only once it runs.
type wrongCallError struct{ error }

func (e wrongCallError) Unwrap() error { return e.error }

// wrongCall makes an error that ends the process with status 2.
func wrongCall(format string, args ...any) error {
	return wrongCallError{fmt.Errorf(format, args...)}
}
