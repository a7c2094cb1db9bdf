package wholefile

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestSpaceIsCheckedForAFolderThatIsYetToBeMade(t *testing.T) {
	for _, dir := range []string{filepath.Join(t.TempDir(), "a", "b"), "absent"} {
		if err := CheckSpace(dir, 1); err != nil {
			t.Error(err)
		}
		if err := CheckSpace(dir, 9e17); err == nil || !strings.Contains(err.Error(), "900 PB are needed in "+dir) {
			t.Errorf("got %v", err)
		}
	}
}
