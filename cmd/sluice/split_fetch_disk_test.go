//go:build integration && linux

package main

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/hub/hubtest"
)

func TestAPartOutlivesAFullDisk(t *testing.T) {
	t.Parallel()
	disk := smallDisk(t, "10m") // for two layers, and not for all
	if disk == "" {
		return
	}
	var isArmed atomic.Bool
	freed := make(chan func(), 1)
	server := hubtest.Start(t, os.DirFS(filepath.Dir(fourLayers(t))), func(_ http.ResponseWriter, r *http.Request) bool {
		if strings.Contains(r.URL.Path, "/resolve/") && isArmed.Swap(false) { // after the check for room
			freed <- fill(t, disk)
		}
		return false
	})
	c := caches{t, disk, t.TempDir(), server.URL}
	c.must("pull", hubtest.Repo, "--layers", "1")
	c.run("pull", hubtest.Repo, "--layers", "0-3").expectSaying(t, exitFailed, "are needed in", "--cache-dir")

	isArmed.Store(true)
	c.run("pull", hubtest.Repo, "--layers", "1-2").expectSaying(t, exitFailed, "no space left on device; free some space")
	c.run("models", "verify").expectSaying(t, 0, "1 ok")
	c.expectLayers("1")
	if t.Failed() {
		return
	}
	(<-freed)()
	c.must("pull", hubtest.Repo, "--layers", "1-2")
	c.expectLayers("1-2")
}
