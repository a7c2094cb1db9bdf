//go:build integration && linux

package soak

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// The test binary starts itself with one of these variables.
const (
	natsConfigVariable = "SOAK_NATS_CONFIG" // as a NATS server
	folderVariable     = "SOAK_FOLDER"      // as the test inside its namespaces
)

func TestMain(m *testing.M) {
	config := os.Getenv(natsConfigVariable)
	if config == "" {
		os.Exit(m.Run())
	}
	options, err := natsserver.ProcessConfigFile(config)
	if err != nil {
		log.Fatal(err)
	}
	server, err := natsserver.NewServer(options)
	if err != nil {
		log.Fatal(err)
	}
	server.ConfigureLogger()
	server.Start()
	server.WaitForShutdown()
}

// runInSandbox builds the releases, and runs the test again in namespaces of its own. There it may mount disks, and has all ports
// to itself. The logs stay if it fails.
func runInSandbox(t *testing.T) {
	folder, err := os.MkdirTemp("", "sluice-soak-")
	check(t, err)
	var building errgroup.Group
	for release := range 2 {
		program := programPath(folder, release)
		defer os.Remove(program)
		building.Go(func() error { return build(program, release) })
	}
	check(t, building.Wait())

	inner := exec.Command("/proc/self/exe", append(os.Args[1:], "-test.run=^"+t.Name()+"$", "-test.count=1")...)
	inner.Env, inner.Stdout, inner.Stderr = append(os.Environ(), folderVariable+"="+folder), os.Stdout, os.Stderr
	inner.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		Pdeathsig:   syscall.SIGKILL,
	}
	check(t, inner.Start()) // it needs leave to make user namespaces
	err = inner.Wait()
	t.Logf("all processes together took %.0f s of CPU time", (inner.ProcessState.UserTime() + inner.ProcessState.SystemTime()).Seconds())
	if err != nil {
		t.Fatalf("%v. The log of each member, and of the faults, is in %s", err, folder)
	}
	if *keepLogs {
		t.Log("the logs are in", folder)
	} else {
		check(t, os.RemoveAll(folder))
	}
}

func programPath(folder string, release int) string {
	return filepath.Join(folder, fmt.Sprint("sluice-", release))
}

// build links the same code under a release name of its own. Releases share neither rings nor KV on disk.
func build(program string, release int) error {
	const module = "github.com/sluice/sluice"
	flags := fmt.Sprintf("-ldflags=-s -w -X %s/internal/host/release.sourceHash=soak%d", module, release)
	output, err := exec.Command("go", "build", "-buildvcs=false", flags, "-o", program, module+"/cmd/sluice").CombinedOutput()
	if err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}

// raiseLoopback is needed once in a new network namespace.
func raiseLoopback(t *testing.T) {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	check(t, err)
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	check(t, err)
	request.SetUint16(unix.IFF_UP)
	check(t, unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request))
}

// disk is the folder of a small file system, which goes with the sandbox.
type disk string

func mountDisk(t *testing.T, folder, size string) disk {
	check(t, os.MkdirAll(folder, 0o700))
	check(t, syscall.Mount("tmpfs", folder, "tmpfs", 0, "size="+size))
	return disk(folder)
}

// fill takes all the room, until the file is closed. The file has no name.
func (d disk) fill() (*os.File, error) {
	file, err := os.OpenFile(string(d), os.O_WRONLY|unix.O_TMPFILE, 0o600)
	if err != nil {
		return nil, err
	}
	for block := make([]byte, 256<<10); err == nil; {
		_, err = file.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		file.Close()
		return nil, err
	}
	return file, nil
}
