//go:build integration && linux

package main

import (
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

// inOwnNetwork runs a top-level test again in new user and network namespaces, where only loopback exists and every port
// is free. That needs no privilege. It returns false in the outer run, which then has nothing left to do.
func inOwnNetwork(t *testing.T) bool {
	if os.Getenv("IN_OWN_NETWORK") != "" {
		finish(t, exec.Command("ip", "link", "set", "lo", "up"), "").succeeded(t)
		return true
	}
	self, err := os.Executable()
	check(t, err)
	inner := exec.Command("unshare", "--user", "--map-root-user", "--net", self, "-test.v", "-test.run=^"+t.Name()+"$")
	inner.Env = append(os.Environ(), "IN_OWN_NETWORK=1", "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	output, err := inner.CombinedOutput()
	t.Logf("%s", output)
	if err != nil || !strings.Contains(string(output), "--- PASS") {
		t.Fatalf("%v (this test needs unshare, nsenter, ip, and leave to make user namespaces)", err)
	}
	return false
}

// isolatedCommand returns a call of another maker's client, which finds no credentials and can reach no other host. Its
// environment has only PATH, and empty folders as HOME and TMPDIR. The test must be [inOwnNetwork].
func isolatedCommand(t *testing.T, program string, args ...string) *exec.Cmd {
	t.Helper()
	interfaces, err := net.Interfaces()
	check(t, err)
	for _, i := range interfaces {
		if i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 {
			t.Fatalf("%s could reach the network through %s", program, i.Name)
		}
	}
	cmd := exec.Command(program, args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "TMPDIR=" + t.TempDir()}
	// An agent may leave children behind, which hold its output open and write to its home.
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, time.Second
	t.Cleanup(func() {
		if cmd.Process != nil {
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // there may be none
		}
	})
	return cmd
}
