package bench

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// stopTimeout is how long a server may take to free its memory before it is killed.
const stopTimeout = 30 * time.Second

// WithFreshServer starts this program's serve with the given flags, and calls use with its NATS URL once it is ready.
// The server has ports and a data folder of its own, sees no SLUICE_ variables, and is gone on return. If it ends by
// itself, use's context is cancelled, and the error is the server's.
func WithFreshServer(ctx context.Context, flags []string, log *slog.Logger, use func(context.Context, string) error) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	dataDir, err := os.MkdirTemp("", "sluice-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dataDir)

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	cmd := exec.CommandContext(ctx, self, append([]string{
		"serve", "--listen=127.0.0.1:0", "--nats-listen=127.0.0.1:0", "--data-dir=" + dataDir,
		"--log-format=json", "--failure-linger=0s", "--drain-timeout=0s", "--stop-with-stdin",
	}, flags...)...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "SLUICE_") })
	// The system closes this pipe however this process ends, and it needs no signal, which Windows lacks.
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	cmd.Cancel, cmd.WaitDelay = stdin.Close, stopTimeout
	stderr, err := cmd.StderrPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	log.Info("started a server", "pid", cmd.Process.Pid)
	ready, ended := make(chan string, 1), make(chan struct{})
	go func() {
		defer close(ended)
		lastError := watchLog(stderr, ready, log)
		_ = cmd.Wait() // ProcessState says how it ended
		stop(errors.New(strings.TrimSuffix(fmt.Sprintf("the server ended (%s): %s", cmd.ProcessState, lastError), ": ")))
	}()

	select {
	case url := <-ready:
		err = use(ctx, url)
	case <-ctx.Done():
	}
	err = cmp.Or(context.Cause(ctx), err)
	stop(nil)
	<-ended
	return err
}

// watchLog reads a server's log to its end, and passes on the warnings. It returns the last error, or the first line
// that is no record, which is how a crash starts.
func watchLog(stderr io.Reader, ready chan<- string, log *slog.Logger) (lastError string) {
	var url, crash string
	lines := bufio.NewReader(stderr)
	for {
		line, err := lines.ReadString('\n')
		var record struct {
			Level     slog.Level
			Msg, NATS string
		}
		switch {
		case json.Unmarshal([]byte(line), &record) != nil:
			crash = cmp.Or(crash, strings.TrimSpace(line))
		case record.Msg == "listening":
			url = record.NATS
		case record.Msg == "ready":
			ready <- url
		case record.Level >= slog.LevelError:
			lastError = record.Msg
		case record.Level >= slog.LevelWarn:
			log.Warn("the server warns: " + record.Msg)
		}
		if err != nil {
			return cmp.Or(lastError, crash)
		}
	}
}
