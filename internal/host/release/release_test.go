package release

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/zeebo/xxh3"
)

func TestOnlyACleanVersionStandsForItsCode(t *testing.T) {
	const commit = "v0.0.0-20260101000000-0123456789ab"
	for _, c := range []struct{ version, sourceHash, want string }{
		{"v1.2.3", "", "v1.2.3"},
		{commit, "source", commit},
		{commit + "+dirty", "", commit + "+dirty.executable"},
		{"(devel)", "", "devel+executable"},
		{"", "", "devel+executable"},
		{"(devel)", "source", "devel+source"},
	} {
		if got := nameOf(c.version, c.sourceHash, func() string { return "executable" }); got != c.want {
			t.Errorf("version %q with the source hash %q is named %q, want %q", c.version, c.sourceHash, got, c.want)
		}
	}
}

func hashOf(t *testing.T, program io.Reader) string {
	t.Helper()
	hash, err := hashProgram(program)
	if err != nil {
		t.Fatal(err)
	}
	return hash
}

// A test's binary has no version, like that of go run.
func TestAProgramIsNamedByItsBuildID(t *testing.T) {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	id, err := exec.Command("go", "tool", "buildid", self).Output()
	if err != nil {
		t.Fatal(err)
	}
	want := fmt.Sprintf("devel+%016x", xxh3.Hash(bytes.TrimSpace(id)))
	if Name() != want {
		t.Errorf("the name is %q, want %q from the build id %s", Name(), want, id)
	}
}

func TestAProgramWithoutABuildIDIsHashedWhole(t *testing.T) {
	start := strings.Repeat("\x00", 2*buildIDWithinBytes)
	if hashOf(t, strings.NewReader(start+"a")) == hashOf(t, strings.NewReader(start+"b")) {
		t.Error("programs that differ at their end have one hash")
	}
	broken := io.MultiReader(strings.NewReader(start), iotest.ErrReader(io.ErrClosedPipe))
	if _, err := hashProgram(broken); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("a failed read gave %v", err)
	}
}
