//go:build integration

package deploy

import (
	"crypto/sha256"
	"debug/elf"
	"debug/macho"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"
)

// release is the output of GoReleaser.
type release struct{ dir, version string }

// buildRelease builds each system and each processor once, since no source file depends on both.
func buildRelease(t *testing.T) release {
	output(t, exec.Command("goreleaser", "check", "../.goreleaser.yaml"))
	r := release{dir: filepath.Join(t.TempDir(), "dist")}
	config := copyWith(t, "../.goreleaser.yaml", t.TempDir(),
		"darwin_amd64, darwin_arm64, windows_amd64, windows_arm64", "darwin_arm64, windows_amd64",
		"[linux_amd64, linux_arm64]", "[linux_amd64]", // CUDA for arm64 needs another compiler
		"project_name:", "dist: "+r.dir+"\nproject_name:")
	build := exec.Command("goreleaser", "release", "--snapshot", "--config", config)
	build.Dir = ".."
	output(t, build)
	var metadata struct{ Version string }
	if err := json.Unmarshal([]byte(read(t, r.dir+"/metadata.json")), &metadata); err != nil {
		t.Fatal(err)
	}
	r.version = metadata.Version
	return r
}

// unpack returns the folder that an archive holds, outside the repository.
func (r release) unpack(t *testing.T, name, target string) (dir string) {
	dir, name = t.TempDir(), name+"_"+r.version+"_"+target
	if strings.HasPrefix(target, "windows") {
		output(t, exec.Command("unzip", "-q", "-d", dir, filepath.Join(r.dir, name+".zip")))
	} else {
		output(t, exec.Command("tar", "-C", dir, "-xf", filepath.Join(r.dir, name+".tar.gz")))
	}
	return filepath.Join(dir, name)
}

func (r release) checkVersion(t *testing.T, p program, target string) {
	t.Helper()
	want := `sluice v` + regexp.QuoteMeta(r.version)
	if r.version == "0.0.0-unknown" { // in a repository without a remote
		want = `sluice \S+`
	}
	if got := output(t, p("version")); !regexp.MustCompile(want + `(\.[0-9a-f]{16})? go\S+ ` + target).MatchString(got) {
		t.Errorf("version %s for %s says %q", r.version, target, got)
	}
}

func TestRelease(t *testing.T) {
	r := buildRelease(t)
	linux := r.unpack(t, "sluice", "linux_amd64")
	r.checkVersion(t, commandLine(linux+"/sluice"), "linux/amd64")
	want := serveAJob(t, commandLine(linux+"/sluice"))

	for name, check := range map[string]func(t *testing.T){
		"checksums":   func(t *testing.T) { checkChecksums(t, r) },
		"completions": func(t *testing.T) { checkCompletions(t, linux) },
		"deb":         func(t *testing.T) { checkPackage(t, r, want) },
		"image":       func(t *testing.T) { checkImage(t, want) },
		"arm64 under QEMU": func(t *testing.T) {
			p := commandLine("qemu-aarch64", r.unpack(t, "sluice", "linux_arm64")+"/sluice")
			r.checkVersion(t, p, "linux/arm64")
			want.check(t, serveAJob(t, p))
		},
		"Windows under Wine": func(t *testing.T) {
			// Wine names no process for a socket that was accepted, so only the server can check the other's user.
			p := commandLine("env", "SLUICE_NATS_OWNER=any", "sluice-wine", r.unpack(t, "sluice", "windows_amd64")+"/sluice.exe")
			r.checkVersion(t, p, "windows/amd64")
			want.check(t, serveAJob(t, p))
		},
		"macOS": func(t *testing.T) {
			binary, err := macho.Open(r.unpack(t, "sluice", "darwin_arm64") + "/sluice")
			if err != nil || binary.Cpu != macho.CpuArm64 {
				t.Fatalf("%v: %v", binary, err)
			}
			binary.Close()
		},
		"CUDA": func(t *testing.T) {
			binary := r.unpack(t, "sluice-cuda", "linux_amd64") + "/sluice"
			r.checkVersion(t, commandLine(binary), "linux/amd64")
			checkOldLibc(t, binary)
			want.check(t, serveAJob(t, commandLine(binary)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(t)
		})
	}
}

func checkChecksums(t *testing.T, r release) {
	sums := read(t, r.dir+"/checksums.txt")
	files, _ := filepath.Glob(r.dir + "/sluice*_" + r.version + "_*")
	if len(files) != 7 || strings.Count(sums, "\n") != len(files) {
		t.Errorf("the files are %q, and the checksums\n%s", files, sums)
	}
	for _, file := range files {
		if line := fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(read(t, file))), filepath.Base(file)); !strings.Contains(sums, line) {
			t.Errorf("checksums.txt lacks %q", line)
		}
	}
}

func checkCompletions(t *testing.T, dir string) {
	for shell, extension := range map[string]string{"bash": "bash", "zsh": "zsh", "fish": "fish", "powershell": "ps1"} {
		if read(t, dir+"/completions/sluice."+extension) != output(t, exec.Command(dir+"/sluice", "completion", shell)) {
			t.Errorf("the script for %s is not the program's", shell)
		}
	}
}

// checkOldLibc fails for a program that needs more than glibc 2.17 to start, or that has no way to load the driver.
func checkOldLibc(t *testing.T, path string) {
	binary, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer binary.Close()
	symbols, err := binary.ImportedSymbols()
	if !slices.ContainsFunc(symbols, func(s elf.ImportedSymbol) bool { return s.Name == "dlopen" }) {
		t.Errorf("it cannot load the driver (%v)", err)
	}
	for _, symbol := range symbols {
		var minor int
		if _, err := fmt.Sscanf(symbol.Version, "GLIBC_2.%d", &minor); err != nil || minor > 17 {
			t.Errorf("it needs %+v", symbol)
		}
	}
}

// The go command is the judge of what a commit's version is.
func TestAReleaseHasTheVersionThatGoGivesItsCommit(t *testing.T) {
	var config struct{ Snapshot map[string]string }
	if err := yaml.Unmarshal([]byte(read(t, "../.goreleaser.yaml")), &config); err != nil {
		t.Fatal(err)
	}
	own, _ := json.Marshal(map[string]any{
		"version": 2, "project_name": "x", "snapshot": config.Snapshot,
		"builds": []any{map[string]bool{"skip": true}}, "release": map[string]bool{"disable": true},
	})
	dir := t.TempDir()
	shell := func(script string) string {
		cmd := exec.Command("bash", "-ec", `git() { command git -c user.name=a -c user.email=a@example.com "$@"; }; `+script)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "CONFIG="+string(own), "TZ=Asia/Tokyo", "GIT_CONFIG_GLOBAL=/dev/null")
		return output(t, cmd)
	}
	shell(`git init; git remote add origin .; echo "$CONFIG" >.goreleaser.yaml; printf 'dist\nx\n' >.gitignore
		go mod init example.com/x; echo 'package main; func main() {}' >main.go; git add .`)
	const commit = "git commit --allow-empty -m a"
	for _, change := range []string{commit, "git tag v1.2.3", commit, "git tag v1.3.0-rc.1", commit, "touch new"} {
		built := shell(change + "; go build -buildvcs=true; go version -m x; goreleaser release --snapshot --clean")
		want := regexp.MustCompile(`\bmod\s+example.com/x\s+v(\S+)`).FindStringSubmatch(built)[1]
		if got := read(t, dir+"/dist/metadata.json"); !strings.Contains(got, `"version":"`+want+`"`) {
			t.Errorf("after %q, Go says %s, and GoReleaser %s", change, want, got)
		}
	}
}
