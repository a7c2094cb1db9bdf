package wholefile

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/dustin/go-humanize"
)

// Need is room for files in a folder, which need not exist yet.
type Need struct {
	Dir   string
	Bytes int64
}

// disk is a file system.
type disk struct {
	id                    string
	freeBytes, totalBytes uint64
}

// CheckSpace refuses at once what would fill the disk of dir, which need not exist yet. Where the
// system does not tell, it refuses nothing.
func CheckSpace(dir string, bytes int64) error { return CheckNeeds(Need{dir, bytes}) }

// CheckNeeds is CheckSpace for several folders. Those on one disk must fit together.
func CheckNeeds(needs ...Need) error { return checkNeeds(diskOf, needs) }

func checkNeeds(diskOf func(dir string) disk, needs []Need) error {
	bytes, claims := map[string]uint64{}, map[string][]string{} // by disk
	for _, need := range needs {
		d := diskOf(need.Dir)
		if d.totalBytes == 0 || need.Bytes <= 0 { // some network file systems report zeros
			continue
		}
		bytes[d.id] += uint64(need.Bytes)
		claims[d.id] = append(claims[d.id], humanize.IBytes(uint64(need.Bytes))+" are needed in "+need.Dir)
		if bytes[d.id] > d.freeBytes {
			return fmt.Errorf("%s, and %s are free; free some space, or choose a folder on another disk",
				strings.Join(claims[d.id], ", and on the same disk "), humanize.IBytes(d.freeBytes))
		}
	}
	return nil
}

// diskOf asks about the nearest folder that exists. It returns zeros if the system does not tell.
func diskOf(dir string) disk {
	for ; ; dir = filepath.Dir(dir) {
		if d, err := statDisk(dir); err == nil {
			return d
		}
		if filepath.Dir(dir) == dir {
			return disk{}
		}
	}
}

// FreeBytes returns the room on the disk of dir, if the system tells.
func FreeBytes(dir string) (bytes int64, known bool) {
	d := diskOf(dir)
	return int64(d.freeBytes), d.totalBytes > 0
}
