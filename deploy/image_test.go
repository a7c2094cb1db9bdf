//go:build integration

package deploy

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// checkImage builds the whole Dockerfile, and starts the image's command in its root file system, as its user.
func checkImage(t *testing.T, want answer) {
	store := t.TempDir()
	buildah := commandLine("env", "BUILDAH_ISOLATION=chroot", "buildah", "--storage-driver", "vfs", "--root", store+"/root", "--runroot", store+"/run")
	line := func(cmd *exec.Cmd) string { return strings.TrimSpace(output(t, cmd)) }
	output(t, buildah(slices.Concat([]string{"build", "--pull-never", "--file", "Dockerfile", "--ignorefile", "Dockerfile.dockerignore",
		"--tag", "sluice"}, localGoImage(t, buildah), []string{".."})...))

	var image struct {
		OCIv1 struct {
			Config struct {
				User            string
				Entrypoint, Cmd []string
			}
		}
	}
	if err := json.Unmarshal([]byte(output(t, buildah("inspect", "--type", "image", "sluice"))), &image); err != nil {
		t.Fatal(err)
	}
	config := image.OCIv1.Config
	if config.User != "65532:65532" || !slices.Equal(config.Entrypoint, []string{"/usr/local/bin/sluice"}) {
		t.Errorf("the image has %+v", config)
	}
	container := line(buildah("from", "--pull-never", "sluice"))
	root := line(buildah("mount", container))
	if !strings.Contains(read(t, root+"/etc/ssl/certs/ca-certificates.crt"), "BEGIN CERTIFICATE") {
		t.Error("the image has no certificates, and could download no model")
	}
	// That leaves only the volume to write to, as with a read-only root file system.
	output(t, exec.Command("chmod", "555", root+"/tmp", root+"/home/nonroot"))

	dir, httpAddress, natsAddress := jobFolder(t), freeAddress(t), freeAddress(t)
	sluice := func(args ...string) *exec.Cmd {
		return buildah(slices.Concat([]string{"run", "--volume", dir + ":/job:ro", "--env", "SLUICE_MODEL=/job/moe",
			"--env", "SLUICE_EXPERT_CACHE=30%", "--env", "SLUICE_LISTEN=" + httpAddress, "--env", "SLUICE_NATS_LISTEN=" + natsAddress,
			container, "--"}, config.Entrypoint, args)...)
	}
	startServer(t, sluice(config.Cmd...), httpAddress) // buildah answers an interrupt by killing it
	want.check(t, submit(t, sluice("submit", "--nats", "nats://"+natsAddress, "--jobs", "/job/job.jsonl")))
}

// localGoImage stands in for the golang image, so that no registry is needed: it has this machine's certificates, and the flags
// that it returns mount this machine's programs and Go's caches in it.
func localGoImage(t *testing.T, buildah program) (flags []string) {
	output(t, exec.Command("go", "mod", "download"))
	dirs := strings.Fields(output(t, exec.Command("go", "env", "GOROOT", "GOMODCACHE", "GOCACHE")))
	container := strings.TrimSpace(output(t, buildah("from", "scratch")))
	root := strings.TrimSpace(output(t, buildah("mount", container)))
	const certificates = "/etc/ssl/certs/ca-certificates.crt"
	write(t, root+certificates, read(t, certificates), 0o644)
	write(t, root+"/tmp/.keep", "", 0o644)
	for _, dir := range []string{"bin", "lib", "lib64"} {
		if err := os.Symlink("usr/"+dir, filepath.Join(root, dir)); err != nil {
			t.Fatal(err)
		}
	}
	output(t, buildah("config", "--env", "PATH=/goroot/bin:/usr/bin", "--env", "GOMODCACHE=/modules", "--env", "GOCACHE=/cache",
		"--env", "GOPROXY=off", container))
	output(t, buildah("commit", "--quiet", container, "localhost/go"))
	return []string{"--build-arg", "GO_IMAGE=localhost/go", "--volume", "/usr:/usr:ro",
		"--volume", dirs[0] + ":/goroot:ro", "--volume", dirs[1] + ":/modules", "--volume", dirs[2] + ":/cache"}
}
