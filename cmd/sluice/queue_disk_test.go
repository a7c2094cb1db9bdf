//go:build integration && linux

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// smallDisk runs the test again in new user and mount namespaces, and there returns a file system of that size. It
// returns "" in the outer run, which then has nothing left to do.
func smallDisk(t *testing.T, size string) (folder string) {
	if os.Getenv("WITH_OWN_MOUNTS") == "" {
		self, err := os.Executable()
		check(t, err)
		inner := exec.Command("unshare", "--user", "--map-root-user", "--mount", self, "-test.v", "-test.run=^"+t.Name()+"$")
		inner.Env = append(os.Environ(), "WITH_OWN_MOUNTS=1")
		output, err := inner.CombinedOutput()
		t.Logf("%s", output)
		if err != nil || !strings.Contains(string(output), "--- PASS") {
			t.Fatalf("%v (this test needs unshare, and leave to make user namespaces)", err)
		}
		return ""
	}
	folder = t.TempDir()
	check(t, syscall.Mount("tmpfs", folder, "tmpfs", 0, "size="+size))
	t.Cleanup(func() { check(t, syscall.Unmount(folder, syscall.MNT_DETACH)) })
	return folder
}

// fill takes all the room on a disk, until free is called.
func fill(t *testing.T, folder string) (free func()) {
	file, err := os.Create(filepath.Join(folder, "filler"))
	check(t, err)
	defer file.Close()
	for block := make([]byte, 64<<10); err == nil; {
		_, err = file.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		t.Fatal(err)
	}
	return func() { check(t, os.Remove(file.Name())) }
}

// paddedPrompts is numberedPrompts with jobs of some size.
func paddedPrompts(t *testing.T, n, sizeBytes int) (path string) {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, `{"prompt": "%d", "chat_template_kwargs": {"padding": %q}}`+"\n", i, strings.Repeat("x", sizeBytes))
	}
	return writeFile(t, "jobs.jsonl", text.String())
}

func (p *echoPipeline) awaitHealth(t *testing.T, want ...string) {
	t.Helper()
	eventually(t, fmt.Sprint("/health says ", want), func() bool {
		_, health := get(t, p.url("http")+"/health", "")
		for _, part := range want {
			if !strings.Contains(health, part) {
				return false
			}
		}
		return true
	})
}

func TestQueueRecoversFromAFullDisk(t *testing.T) {
	t.Parallel()
	disk := smallDisk(t, "64m")
	if disk == "" {
		return
	}
	const jobs = 40
	release := make(chan struct{})
	p := startEchoPipeline(t, jobs, jobs/4, release, "--data-dir", filepath.Join(disk, "data"))
	submit := func(n int) outcome {
		return sluice(t, "submit", "--nats", p.url("nats"), "--queue", "--jobs", paddedPrompts(t, n, 10_000))
	}
	outcomes := make(chan outcome)
	go func() { outcomes <- submit(jobs / 2) }()
	eventually(t, "jobs are running", func() bool { return p.runs[jobs/2-1].Load() == 1 })

	// Now results cannot be stored, acks cannot be written down, and new jobs cannot be taken.
	free := fill(t, disk)
	close(release)
	go func() { outcomes <- submit(jobs) }()
	p.awaitHealth(t, `"status":"degraded"`, "no space left on device", `"serving"`)
	free()
	for range 2 {
		if output := <-outcomes; len(output.results(t, 0)) == jobs {
			p.expectEachOnce(t, output)
		}
	}
	p.awaitHealth(t, `"status":"ok"`)
	if strings.Contains(p.wholeLog(), "job_lost") {
		t.Error("jobs were lost")
	}
}

func TestQueueStartsOnAFullDisk(t *testing.T) {
	t.Parallel()
	disk := smallDisk(t, "64m")
	if disk == "" {
		return
	}
	const jobs = 4
	data := filepath.Join(disk, "data")
	first := startEchoPipeline(t, jobs, 0, nil, "--data-dir", data)
	conn := connect(t, first.url("nats"))
	for i := range jobs {
		_, err := conn.Request("sluice.queue", fmt.Appendf(nil, `{"id": "a%d", "prompt": "%d"}`, i, i), patience)
		check(t, err)
	}
	first.kill()

	free := fill(t, disk)
	p := startEchoPipeline(t, jobs, jobs, nil, "--data-dir", data)
	p.awaitHealth(t, `"status":"degraded"`)
	free()
	conn = connect(t, p.url("nats"))
	for i := range jobs {
		eventually(t, "the job has its result", func() bool {
			reply, err := conn.Request("sluice.result", fmt.Appendf(nil, "a%d", i), patience)
			return err == nil && strings.Contains(string(reply.Data), fmt.Sprintf(`"text":"%d"`, i))
		})
	}
	p.awaitHealth(t, `"status":"ok"`)
}

func TestQueueTakesMoreJobsThanItsDiskHolds(t *testing.T) {
	t.Parallel()
	disk := smallDisk(t, "24m")
	if disk == "" {
		return
	}
	const jobs = 60 // 30 MB
	release := make(chan struct{})
	p := startEchoPipeline(t, jobs, 0, release, "--data-dir", disk)
	var output strings.Builder
	cmd := command(t, "submit", "--nats", p.url("nats"), "--queue", "--jobs", paddedPrompts(t, jobs, 500_000))
	cmd.Stdout = &output
	submitter := background(t, cmd)
	submitter.await("the queue is full; the other jobs are sent as it empties")
	close(release)
	p.expectEachOnce(t, outcome{submitter.exitStatus(), output.String(), submitter.wholeLog()})
}
