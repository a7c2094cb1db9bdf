//go:build integration

package deploy

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// checkPackage has dpkg install, upgrade, remove and purge the .deb in an empty folder, with a systemctl that only notes its calls.
func checkPackage(t *testing.T, r release, want answer) {
	root, tools, deb := t.TempDir(), t.TempDir(), filepath.Join(r.dir, "sluice_"+r.version+"_amd64.deb")
	write(t, tools+"/systemctl", "#!/bin/sh\nprintf '%s; ' \"$*\" >>"+tools+"/calls\n", 0o755)
	for _, file := range []string{"/run/systemd/system/.keep", "/var/lib/dpkg/status", "/var/lib/dpkg/updates/.keep"} {
		write(t, root+file, "", 0o644)
	}
	dpkg := func(wantCalls string, args ...string) {
		t.Helper()
		write(t, tools+"/calls", "", 0o644)
		cmd := commandLine("dpkg", "--root", root, "--log", tools+"/log", "--force-script-chrootless", "--force-not-root")(args...)
		cmd.Env = append(os.Environ(), "PATH="+tools+":"+os.Getenv("PATH")+":/usr/sbin:/sbin")
		output(t, cmd)
		if calls := read(t, tools+"/calls"); calls != wantCalls {
			t.Errorf("dpkg %s has systemctl do %q, want %q", args[0], calls, wantCalls)
		}
	}
	exists := func(want bool, paths ...string) {
		t.Helper()
		for _, path := range paths {
			if _, err := os.Lstat(root + path); (err == nil) != want {
				t.Errorf("%s should exist: %t (%v)", path, want, err)
			}
		}
	}

	dpkg("daemon-reload; try-restart sluice.service; ", "--install", deb)
	exists(true, "/usr/share/bash-completion/completions/sluice", "/usr/share/doc/sluice/docs/install.md",
		"/usr/share/doc/sluice/deploy/nats.conf")
	if info, err := os.Stat(root + "/etc/sluice.env"); err != nil || info.Mode() != 0o600 {
		t.Errorf("others can read the settings: %v, %v", info, err)
	}
	if got := output(t, exec.Command("dpkg-deb", "--field", deb, "Version")); got != strings.Replace(r.version, "-", "~", 1)+"\n" {
		t.Errorf("the package of %s has the version %s", r.version, got)
	}
	want.check(t, runUnit(t, root))

	const queue, model = "/var/lib/private/sluice/queue", "/var/cache/private/sluice/model"
	for _, path := range []string{"/etc/sluice.env", queue, model} {
		write(t, root+path, "the user's", 0o600)
	}
	dpkg("daemon-reload; daemon-reload; try-restart sluice.service; ", "--install", deb)
	dpkg("stop sluice.service; daemon-reload; ", "--remove", "sluice")
	exists(false, "/usr/bin/sluice", "/usr/lib/systemd/system/sluice.service")
	exists(true, queue, model)
	if settings := read(t, root+"/etc/sluice.env"); settings != "the user's" {
		t.Errorf("the settings have become %q", settings)
	}
	dpkg("daemon-reload; ", "--purge", "sluice")
	exists(false, "/etc/sluice.env", queue, model)
}

// runUnit runs the command of the unit that is installed in root, with its environment alone, and has it answer a job.
func runUnit(t *testing.T, root string) answer {
	unit := strings.NewReplacer("%S", root+"/var/lib", "%C", root+"/var/cache").Replace(read(t, root+"/usr/lib/systemd/system/sluice.service"))
	setting := func(name string) []string {
		return strings.Fields(regexp.MustCompile(`(?m)^` + name + `=(.*)`).FindStringSubmatch(unit)[1])
	}
	dir, httpAddress, natsAddress, words := jobFolder(t), freeAddress(t), freeAddress(t), setting("ExecStart")
	sluice := commandLine(root + "/usr/bin/" + words[0])
	service := sluice(words[1:]...)
	service.Env = append(setting("Environment"), "SLUICE_MODEL="+dir+"/moe", "SLUICE_EXPERT_CACHE=30%",
		"SLUICE_LISTEN="+httpAddress, "SLUICE_NATS_LISTEN="+natsAddress)
	defer startServer(t, service, httpAddress)()
	return submit(t, sluice("submit", "--nats", "nats://"+natsAddress, "--jobs", dir+"/job.jsonl"))
}
