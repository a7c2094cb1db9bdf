package wholefile

import (
	"fmt"
	"path/filepath"

	"github.com/dustin/go-humanize"
)

// CheckSpace refuses at once what would fill the disk of dir, which need not exist yet. Where the
// system does not tell, it leaves the verdict to the writes.
func CheckSpace(dir string, bytes int64) error {
	for known := dir; ; known = filepath.Dir(known) {
		free, total, err := diskBytes(known)
		switch {
		case err != nil && filepath.Dir(known) != known:
		case err == nil && total > 0 && uint64(max(bytes, 0)) > free: // some network file systems report zeros
			return fmt.Errorf("%s are needed in %s, and %s are free; free some space, or choose a folder on another disk",
				humanize.Bytes(uint64(bytes)), dir, humanize.Bytes(free))
		default:
			return nil
		}
	}
}
