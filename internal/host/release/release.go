// Package release names the code that this program was built from. KV on disk and the parts of a split model are
// trusted only between programs with the same name, so different code must never get the same name.
package release

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"

	"github.com/zeebo/xxh3"
)

// version is set with the linker's -X by .goreleaser.yaml, so that a program has the version in its archive's name.
var version string

// sourceHash is set with the linker's -X by a build that has no repository, as in deploy/Dockerfile, so that its
// programs for different systems agree.
var sourceHash string

var name = sync.OnceValue(func() string {
	var built string
	if info, ok := debug.ReadBuildInfo(); ok {
		built = info.Main.Version
	}
	return nameOf(cmp.Or(version, built), sourceHash, executableHash)
})

// Name is the version that the go command derived from a tag or a clean commit. For any other build, it ends in a
// hash of the source or else of the executable, as in "devel+4f1c09a2be77d310".
func Name() string { return name() }

func nameOf(version, sourceHash string, executableHash func() string) string {
	isUnknown, isDirty := version == "" || version == "(devel)", strings.HasSuffix(version, "+dirty")
	if !isUnknown && !isDirty {
		return version
	}
	hash := sourceHash
	if hash == "" {
		hash = executableHash()
	}
	if isDirty {
		return version + "." + hash
	}
	return "devel+" + hash
}

// executableHash is random if the executable cannot be read, so that such a program agrees with no other.
func executableHash() string {
	path, _ := os.Executable() // Open fails on an empty path
	if runtime.GOOS == "linux" {
		path = "/proc/self/exe" // stays this program when an upgrade replaces its file
	}
	file, err := os.Open(path)
	if err != nil {
		return rand.Text()
	}
	defer file.Close()
	hash, err := hashProgram(file)
	if err != nil {
		return rand.Text()
	}
	return hash
}

// The go command writes a build id near the start of a program. It is made of hashes of the inputs and the output.
const (
	buildIDPattern     = `[\w-]{20}(/[\w-]{20}){3}`
	buildIDWithinBytes = 32 << 10
)

// hashProgram reads the whole program only if it has no build id.
func hashProgram(program io.Reader) (string, error) {
	start, err := io.ReadAll(io.LimitReader(program, buildIDWithinBytes))
	if err != nil {
		return "", err
	}
	content := io.MultiReader(bytes.NewReader(start), program)
	id := regexp.MustCompile(buildIDPattern).Find(start)
	if id != nil {
		content = bytes.NewReader(id)
	}
	hash := xxh3.New()
	_, err = io.Copy(hash, content)
	return fmt.Sprintf("%016x", hash.Sum64()), err
}
