package checksum

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestAFailedReadOfTheHeadIsNoDamage(t *testing.T) {
	path := filepath.Join(t.TempDir(), "partial")
	filler, err := OpenFiller(t.Context(), path, 10, func() {})
	if err != nil {
		t.Fatal(err)
	}
	defer filler.Close()
	unreadable, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unreadable.Close()
	if _, err := asPartial(unreadable); err == nil || errors.Is(err, ErrDamaged) {
		t.Errorf("a failed read gives %v", err)
	}
}
