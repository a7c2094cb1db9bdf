package main

import (
	"context"
	"log/slog"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/sluice/sluice/cmd/sluice/internal/bench"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// holdFreshServer stands for bench --moe-backend, which needs a GPU. It runs until it is killed.
func holdFreshServer(model string) error {
	log := slog.New(slog.NewJSONHandler(os.Stderr, nil))
	if err := os.Unsetenv("RUN_AS_BENCH"); err != nil {
		return err
	}
	// A server that logs would also end, of the broken pipe.
	flags := []string{"--model=" + model, "--threads=1", "--cache-dir=.", "--stats-interval=1h"}
	return bench.WithFreshServer(context.Background(), flags, log, func(ctx context.Context, url string) error {
		log.Info("listening", "nats", url)
		<-ctx.Done()
		return nil
	})
}

func TestAKilledBenchLeavesNoServer(t *testing.T) {
	t.Parallel()
	cmd := command(t)
	cmd.Env = append(cmd.Env, "RUN_AS_BENCH="+testmodel.GGUF(t, "moe", "q8_0"), "TMPDIR="+cmd.Dir)
	p := background(t, cmd)
	server, err := os.FindProcess(int(p.await("started a server")["pid"].(float64)))
	check(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			_ = server.Kill() // it may have ended
		}
	})
	conn, err := net.Dial("tcp", strings.TrimPrefix(p.url("nats"), "nats://"))
	check(t, err)
	check(t, conn.Close())
	p.kill()
	eventually(t, "the server has ended", func() bool {
		again, err := net.Dial("tcp", conn.RemoteAddr().String())
		if err == nil {
			again.Close()
		}
		return err != nil
	})
}
