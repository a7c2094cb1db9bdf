//go:build cuda

package main

import (
	"encoding/json"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice/sluice/cmd/sluice/internal/bench"
	"github.com/sluice/sluice/internal/device/cuda/driver/cudatest"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func benchRows(t *testing.T, status int, more ...string) (rows []bench.Row, stderr string) {
	t.Helper()
	model := testmodel.GGUF(t, "moe", "q8_0")
	got := sluice(t, append([]string{"bench", "--model", model, "-p", "8", "-n", "4", "-r", "1", "--warmup=false", "--json"},
		more...)...)
	if got.status != status {
		t.Fatalf("%v gave %+v", more, got)
	}
	for line := range strings.Lines(got.stdout) {
		var row bench.Row
		check(t, json.Unmarshal([]byte(line), &row))
		rows = append(rows, row)
	}
	return rows, got.stderr
}

func TestBenchComparesBackends(t *testing.T) {
	standIn := cudatest.StandIn(t)
	backends := []string{"offload", "cpu", "hybrid"}
	rows, _ := benchRows(t, 0, "--moe-backend", strings.Join(backends, ","), "--vram-experts", "50%", "--hybrid-max-fetch", "1")
	if len(rows) != len(backends) {
		t.Fatalf("got %+v", rows)
	}
	for i, row := range rows {
		if row.Backend != backends[i] || row.Tokens != 4 || *row.CachedTokens != 0 || row.VRAMBytes == 0 ||
			(row.FirstTokenP50 == nil) != standIn {
			t.Errorf("%s gave %+v", backends[i], row)
		}
	}
}

func TestBenchGoesOnAfterAServerDies(t *testing.T) {
	cmd := command(t, "bench", "--model", testmodel.GGUF(t, "moe", "q8_0"), "--moe-backend", "offload,cpu", "-p", "8", "-n", "40",
		"-r", "1")
	var table strings.Builder
	cmd.Stdout = &table
	p := background(t, cmd)
	check(t, syscall.Kill(int(p.await("started a server")["pid"].(float64)), syscall.SIGKILL))
	p.await("--moe-backend offload: the server ended (signal: killed)")
	if status := p.exitStatus(); status != exitFailed || !strings.Contains(table.String(), " cpu ") ||
		strings.Contains(table.String(), "offload") {
		t.Errorf("status %d, and the table\n%s", status, &table)
	}
}

func TestBenchNamesAFailedLaunchOfEachBackend(t *testing.T) {
	cudatest.Set(t, cudatest.Settings{FailLaunch: 30})
	rows, stderr := benchRows(t, exitFailed, "--moe-backend", "offload,cpu")
	_, failures, _ := strings.Cut(stderr, "sluice: ")
	if len(rows) != 0 || strings.Count(failures, "--moe-backend ") != 2 || strings.Count(failures, "LAUNCH_FAILED") < 2 {
		t.Errorf("got %+v and %s", rows, stderr)
	}
}
