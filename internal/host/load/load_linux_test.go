package load

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
)

// The fields are those of proc(5), in ticks of 10 ms.
func TestFreeTimeIsOwnTimeAndThatOfIdleAllowedCPUs(t *testing.T) {
	proc := t.TempDir()
	if err := os.Mkdir(filepath.Join(proc, "7"), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink("7", filepath.Join(proc, "self")); err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"stat":     "cpu0 900 0 0 5000 0 0 0 0 0 0\ncpu1 900 0 0 100 200 0 0 0 0 0\ncpu2 900 0 0 400 0 0 0 0 0 0\n",
		"7/stat":   "7 (sluice) R 1 1 1 0 0 0 0 0 0 0 30 20" + strings.Repeat(" 0", 37) + "\n",
		"7/status": "Cpus_allowed_list:\t1-2\n",
	} {
		if err := os.WriteFile(filepath.Join(proc, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if seconds, err := readFreeSeconds(proc); seconds != 7.5 || err != nil {
		t.Errorf("got %v s and %v, want 1 + 2 + 4 idle and 0.5 of its own", seconds, err)
	}
	if seconds, err := readFreeSeconds(procfs.DefaultMountPoint); seconds <= 0 || err != nil {
		t.Errorf("this host gives %v s and %v", seconds, err)
	}
}
