package wholefile

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

func TestSpaceIsCheckedForAFolderThatIsYetToBeMade(t *testing.T) {
	for _, dir := range []string{filepath.Join(t.TempDir(), "a", "b"), "absent"} {
		if err := CheckSpace(dir, 1); err != nil {
			t.Error(err)
		}
		if err := CheckSpace(dir, 9e17); err == nil || !strings.Contains(err.Error(), "799 PiB are needed in "+dir) {
			t.Errorf("got %v", err)
		}
	}
}

func TestNeedsOnOneDiskMustFitTogether(t *testing.T) {
	byLetter := func(dir string) disk { return disk{id: dir[:1], freeBytes: 100, totalBytes: 1000} }
	for want, needs := range map[string][]Need{
		"<nil>": {{"a1", 60}, {"b1", 100}, {"a2", 40}},
		"101 B are needed in b1, and 100 B are free":                                            {{"a1", 60}, {"b1", 101}},
		"60 B are needed in a1, and on the same disk 41 B are needed in a2, and 100 B are free": {{"a1", 60}, {"a2", 41}},
	} {
		if err := checkNeeds(byLetter, needs); !strings.HasPrefix(fmt.Sprint(err), want) {
			t.Errorf("%v gave %v", needs, err)
		}
	}
}
