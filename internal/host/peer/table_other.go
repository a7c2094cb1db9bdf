//go:build !linux && !darwin && !windows

package peer

import (
	"fmt"
	"runtime"
)

func findOwner(ends) (User, error) {
	return "", fmt.Errorf("the owners of sockets are not known on %s", runtime.GOOS)
}
