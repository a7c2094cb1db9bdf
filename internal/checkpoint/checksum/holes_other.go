//go:build !windows

package checksum

import "os"

// allowHoles has nothing to do: a file has holes wherever its file system can make them.
func allowHoles(*os.File) {}
