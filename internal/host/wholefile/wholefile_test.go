package wholefile

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestAFullDiskLeavesTheOldFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	write := func(text string, failure error) error {
		return Write(path, func(w io.Writer) error {
			_, err := io.WriteString(w, text)
			return errors.Join(err, failure)
		})
	}
	if err := write("old", nil); err != nil {
		t.Fatal(err)
	}
	if err := write(strings.Repeat("new", 1<<16), syscall.ENOSPC); err == nil ||
		!strings.Contains(err.Error(), "free some space") {
		t.Errorf("got %v", err)
	}
	data, _ := os.ReadFile(path)
	if entries, _ := os.ReadDir(dir); len(entries) != 1 || string(data) != "old" {
		t.Errorf("left %v, with %d bytes", entries, len(data))
	}
}

func TestLockWaitsForItsHolder(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	unlock, err := Lock(t.Context(), path, func() { t.Error("waited for a free lock") })
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := Lock(ctx, path, cancel); !errors.Is(err, context.Canceled) {
		t.Fatalf("a held lock gave %v", err)
	}
	unlock, err = Lock(t.Context(), path, unlock)
	if err != nil {
		t.Fatal(err)
	}
	unlock()
}
