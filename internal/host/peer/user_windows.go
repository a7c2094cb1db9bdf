package peer

import (
	"io/fs"

	"golang.org/x/sys/windows"
)

// Root is LocalSystem, which can read every process's memory, so that nothing can be kept from it.
const Root User = "S-1-5-18"

// Self returns the user of this process, or else an id that nobody has.
func Self() User {
	self, err := tokenUser(windows.GetCurrentProcessToken())
	if err != nil {
		return "unknown"
	}
	return self
}

// FileOwner knows no owner on Windows, where a folder's access list decides.
func FileOwner(fs.FileInfo) (owner User, known bool) { return "", false }

func tokenUser(token windows.Token) (User, error) {
	info, err := token.GetTokenUser()
	if err != nil {
		return "", err
	}
	return User(info.User.Sid.String()), nil
}
