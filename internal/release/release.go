// Package release names the code that this program was built from.
package release

import "runtime/debug"

// Name is what the go command derived from the repository's tag or commit.
func Name() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return ""
	}
	return info.Main.Version
}
