//go:build integration && linux

package soak

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

const brokerNodes = 3

// The ports of broker node i. They are below those that the system hands out, so none is taken while its node is down.
func clientAddress(i int) string { return fmt.Sprint("127.0.0.1:", 21700+i) }
func routeAddress(i int) string  { return fmt.Sprint("127.0.0.1:", 21710+i) }

// member is a target as it runs. Routes and shared memory have no process.
type member struct {
	Target
	report  *report
	links   []*Relay
	disk    disk
	log     *os.File
	command func(*process) *exec.Cmd

	mu      sync.Mutex // held by the fault of its process
	process *process
	lives   int
}

// fleet is all targets. Every connection between two of them passes a relay.
type fleet struct {
	t             *testing.T
	folder, model string
	report        *report
	members       []*member
	byName        map[string]*member
	draining      sync.WaitGroup // the processes that have been replaced
}

func startFleet(t *testing.T, folder, model string, report *report) *fleet {
	f := &fleet{t: t, folder: folder, model: model, report: report, byName: map[string]*member{}}
	for _, target := range Targets() {
		m := &member{Target: target, report: report}
		f.members, f.byName[m.Name] = append(f.members, m), m
	}
	for i := range brokerNodes {
		f.prepareBroker(i)
	}
	for _, m := range f.members {
		switch m.Class {
		case SharedMemory:
			m.disk = f.mount(m, "32m")
		case Worker, Part, Orchestrator:
			f.prepareSluice(m)
		}
	}
	f.startAll(Broker)
	f.startAll(Orchestrator, Worker, Part)
	return f
}

func (f *fleet) of(classes ...Class) (members []*member) {
	for _, class := range classes {
		for _, m := range f.members {
			if m.Class == class {
				members = append(members, m)
			}
		}
	}
	return members
}

func (f *fleet) startAll(classes ...Class) {
	for _, m := range f.of(classes...) {
		var err error
		m.log, err = os.Create(filepath.Join(f.folder, m.Name+".log"))
		check(f.t, err)
		m.process = m.start(0)
		f.t.Cleanup(func() {
			if f.t.Failed() {
				m.process.dump()
			}
			m.process.kill()
		})
	}
	for _, m := range f.of(classes...) {
		if !m.process.awaitReady(f.report) {
			f.t.FailNow()
		}
	}
}

func (f *fleet) mount(m *member, size string) disk {
	return mountDisk(f.t, filepath.Join(f.folder, "disks", m.Name), size)
}

// relay adds a link to members, and returns its address.
func (f *fleet) relay(to string, members ...*member) string {
	r, err := Listen(to)
	check(f.t, err)
	f.t.Cleanup(r.Close)
	for _, m := range members {
		m.links = append(m.links, r)
	}
	return r.Address()
}

func (f *fleet) prepareBroker(i int) {
	brokers := f.of(Broker)
	m := brokers[i]
	m.disk = f.mount(m, fmt.Sprint(64+*faultCount/16, "m")) // the results stay
	var routes []string
	for j, other := range brokers {
		if j != i {
			routes = append(routes, fmt.Sprintf(`"nats://%s"`, f.relay(routeAddress(j), m, other, f.of(Route)[brokerNodes-i-j])))
		}
	}
	// Nodes tell each other, and clients, of addresses that would lead around the relays. So they advertise a port that nobody has.
	config := filepath.Join(f.folder, m.Name+".conf")
	check(f.t, os.WriteFile(config, fmt.Appendf(nil, `server_name: %s
listen: %q
jetstream {store_dir: %q, max_file_store: 16GB}
cluster {name: soak, listen: %q, advertise: %q, no_advertise: true, routes: [%s]}
`, m.Name, clientAddress(i), m.disk, routeAddress(i), routeAddress(brokerNodes+i), strings.Join(routes, ", ")), 0o600))
	m.command = func(*process) *exec.Cmd {
		cmd := exec.Command("/proc/self/exe")
		cmd.Env = []string{natsConfigVariable + "=" + config}
		return cmd
	}
}

func (f *fleet) prepareSluice(m *member) {
	m.disk = f.mount(m, "8m")
	var urls []string
	for i := range brokerNodes {
		urls = append(urls, "nats://"+f.relay(clientAddress(i), m))
	}
	m.command = func(p *process) *exec.Cmd {
		// A job may well meet more than the default of five deaths.
		args := strings.Fields("orchestrator --listen 127.0.0.1:0 --max-attempts 100 --log-stats off --log-requests failed")
		args = append(args, "--expect-model", Apart, "--expect-model", Together)
		if m.Class != Orchestrator {
			args = append(strings.Fields("worker --health-listen 127.0.0.1:0 --memory 512M --max-batch 8 --expert-cache 50% "+m.Flags),
				"--model", m.Model+"="+f.model, "--replica", p.name, "--shm-dir", string(f.of(SharedMemory)[m.Host].disk))
		}
		args = append(args, "--nats", strings.Join(urls, ","), "--drain-timeout", "2s")
		return sluice(programPath(f.folder, p.release), string(m.disk), args...)
	}
}

// sluice returns a call that sees none of the user's settings, models or state.
func sluice(program, home string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = home
	cmd.Env = []string{"HOME=" + home, "HF_HUB_OFFLINE=1", "SLUICE_THREADS=1", "SLUICE_LOG_FORMAT=json"}
	return cmd
}
