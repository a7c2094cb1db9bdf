package checksum

import (
	"os"
	"path/filepath"

	"github.com/sluice/sluice/internal/host/wholefile"
)

const (
	sidecarSuffix = ".sluice-sums"
	maxLinks      = 8 // from a file's name to its sidecar
)

// WriteSidecar keeps table beside the downloaded file at path.
func WriteSidecar(path string, table []byte) error {
	return wholefile.WriteBytes(path+sidecarSuffix, table)
}

// MoveSidecar follows a file that is being renamed.
func MoveSidecar(from, to string) error { return os.Rename(from+sidecarSuffix, to+sidecarSuffix) }

// findSidecar looks beside path, and beside each file on its chain of links. It returns "" if there is none.
func findSidecar(path string) string {
	for range maxLinks {
		info, err := os.Stat(path + sidecarSuffix)
		if err == nil && info.Mode().IsRegular() {
			return path + sidecarSuffix
		}
		path, err = LinkTarget(path)
		if err != nil {
			break
		}
	}
	return ""
}

// LinkTarget follows one symbolic link.
func LinkTarget(link string) (string, error) {
	target, err := os.Readlink(link)
	if err != nil || filepath.IsAbs(target) {
		return target, err
	}
	dir, err := filepath.EvalSymlinks(filepath.Dir(link)) // ".." in the target starts from the real folder
	return filepath.Join(dir, target), err
}
