//go:build integration

package deploy

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

type pod struct {
	Metadata struct {
		Name, UID string
		Labels    map[string]string
	}
	Spec struct {
		Containers []container
		Volumes    []struct {
			Name                  string
			ConfigMap             *struct{ Name string }
			Secret                *struct{ SecretName string }
			PersistentVolumeClaim *struct{ ClaimName string }
		}
	}
}

type container struct {
	Image string
	Args  []string
	Env   []struct {
		Name, Value string
		ValueFrom   struct {
			SecretKeyRef *struct{ Name, Key string }
			FieldRef     struct{ FieldPath string }
		}
	}
	Ports []struct {
		Name          string
		ContainerPort int
	}
	VolumeMounts                                []struct{ Name, MountPath string }
	StartupProbe, LivenessProbe, ReadinessProbe probe
}

type probe struct{ HTTPGet struct{ Port, Path string } }

func (p *pod) matches(selector map[string]string) bool {
	return !slices.ContainsFunc(slices.Collect(maps.Keys(selector)), func(key string) bool { return p.Metadata.Labels[key] != selector[key] })
}

// process is a pod's container.
type process struct {
	pod
	container
	ports map[string]string // the address of each, by its name
	cmd   *exec.Cmd
	ended chan struct{}

	hasStarted, isReady, isDeleted bool
}

func (p *process) passes(check probe) bool {
	response, err := (&http.Client{Timeout: time.Minute}).Get("http://" + p.ports[check.HTTPGet.Port] + check.HTTPGet.Path)
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
}

// kubelet stands in for a node: it runs a namespace's containers as processes, with their arguments, variables and files. It changes
// only the addresses and the paths of volumes in those, and applies no limit and no security context. It works when sync is called.
type kubelet struct {
	namespace
	programs  string            // a folder with the entry points, each named as its image is
	dir       string            // for volumes and logs
	addresses map[string]string // on loopback, for each host:port of the cluster

	mu        sync.Mutex // guards what the Services read
	processes []*process
}

func newKubelet(n namespace, programs string) *kubelet {
	k := &kubelet{namespace: n, programs: programs, dir: n.TempDir(), addresses: map[string]string{}}
	n.Cleanup(func() {
		for _, p := range k.processes {
			_ = p.cmd.Process.Kill() // it may have ended
			<-p.ended
		}
		logs, _ := filepath.Glob(filepath.Join(k.dir, "*.log")) // the pattern is valid
		for i := 0; i < len(logs) && n.Failed(); i++ {
			n.Logf("%s\n%s", filepath.Base(logs[i]), read(n.T, logs[i]))
		}
	})
	return k
}

// until keeps the processes in step with the pods, until missing has nothing to say.
func (k *kubelet) until(missing func() string) {
	k.Helper()
	await(k.T, func() string { k.sync(); return missing() })
}

func (k *kubelet) sync() {
	k.Helper()
	wanted, running := list[pod](k.namespace, pods), []*process(nil)
	for _, p := range k.processes {
		select {
		case <-p.ended:
			if !p.isDeleted || p.hasStarted && !p.cmd.ProcessState.Success() {
				k.Fatalf("%s ended with %v", p.Metadata.Name, p.cmd.ProcessState)
			}
			continue
		default:
			running = append(running, p)
		}
		if slices.ContainsFunc(wanted, func(w pod) bool { return w.Metadata.UID == p.Metadata.UID }) {
			k.probe(p)
		} else if !p.isDeleted {
			k.update(func() { p.isReady, p.isDeleted = false, true })
			k.check(p.cmd.Process.Signal(syscall.SIGTERM))
		}
	}
	k.update(func() { k.processes = running })
	for _, w := range wanted {
		if !slices.ContainsFunc(running, func(p *process) bool { return p.Metadata.Name == w.Metadata.Name }) {
			p := k.start(w)
			k.update(func() { k.processes = append(k.processes, p) })
		}
	}
}

func (k *kubelet) update(change func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	change()
}

// probe tells the controllers whether a pod is ready. A pod that is not alive fails the test.
func (k *kubelet) probe(p *process) {
	k.Helper()
	p.hasStarted = p.hasStarted || p.passes(p.StartupProbe)
	if p.hasStarted && !p.passes(p.LivenessProbe) {
		k.Fatalf("%s would be killed", p.Metadata.Name)
	}
	if isReady := p.hasStarted && p.passes(p.ReadinessProbe); isReady != p.isReady {
		k.update(func() { p.isReady = isReady })
		status := map[bool]string{true: "True", false: "False"}[isReady]
		k.try("PATCH", k.path(pods, p.Metadata.Name)+"/status", // it may just have been deleted
			`{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "`+status+`"}]}}`, nil)
	}
}

// find returns the processes whose pods' names start with prefix.
func (k *kubelet) find(prefix string) []*process {
	return slices.DeleteFunc(slices.Clone(k.processes), func(p *process) bool { return !strings.HasPrefix(p.Metadata.Name, prefix) })
}

// awaitReady waits until there are so many such processes, and all are ready.
func (k *kubelet) awaitReady(prefix string, count int) {
	k.Helper()
	k.until(func() string {
		if found := k.find(prefix); len(found) != count || slices.ContainsFunc(found, func(p *process) bool { return !p.isReady }) {
			return fmt.Sprintf("%s has %d processes, and should have %d that are ready", prefix, len(found), count)
		}
		return ""
	})
}

func (k *kubelet) start(w pod) *process {
	p := &process{pod: w, container: w.Spec.Containers[0], ports: map[string]string{}, ended: make(chan struct{})}
	for _, port := range p.Ports {
		p.ports[port.Name] = k.addressOf(w.Metadata.Name, strconv.Itoa(port.ContainerPort))
	}
	values := k.variablesOf(p)
	p.cmd = exec.Command(filepath.Join(k.programs, strings.Replace(filepath.Base(strings.Split(p.Image, ":")[0]), "nats", "nats-server", 1)))
	for name, value := range values {
		p.cmd.Env = append(p.cmd.Env, name+"="+k.localize(p, value))
	}
	for _, arg := range p.Args {
		if expand(arg, values) != expand(arg, nil) {
			k.Errorf("%s has a variable on its command line: %s", w.Metadata.Name, arg)
		}
		p.cmd.Args = append(p.cmd.Args, k.localize(p, expand(arg, nil)))
	}
	k.fillVolumes(p)
	log, err := os.OpenFile(filepath.Join(k.dir, w.Metadata.Name+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	k.check(err)
	defer log.Close()
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.Dir = log, log, k.dir
	k.check(p.cmd.Start())
	go func() {
		_ = p.cmd.Wait() // sync reads its state
		close(p.ended)
	}()
	return p
}

func (k *kubelet) variablesOf(p *process) map[string]string {
	values := map[string]string{}
	for _, v := range p.Env {
		switch ref := v.ValueFrom.SecretKeyRef; {
		case ref != nil:
			if values[v.Name] = string(k.secret(ref.Name)[ref.Key]); values[v.Name] == "" {
				k.Fatalf("the secret %s has no %s", ref.Name, ref.Key)
			}
		case v.ValueFrom.FieldRef.FieldPath == "metadata.name":
			values[v.Name] = p.Metadata.Name
		default:
			values[v.Name] = expand(v.Value, values)
		}
	}
	return values
}

// expand replaces $(NAME) and $$ as Kubernetes does.
func expand(text string, values map[string]string) string {
	return regexp.MustCompile(`\$\$|\$\(\w+\)`).ReplaceAllStringFunc(text, func(reference string) string {
		if reference == "$$" {
			return "$"
		}
		return cmp.Or(values[reference[2:len(reference)-1]], reference)
	})
}

// folderOf returns a volume's folder. That of a claim outlives the pod.
func (k *kubelet) folderOf(p *process, volume string) string {
	for _, v := range p.Spec.Volumes {
		if v.Name == volume && v.PersistentVolumeClaim != nil {
			return filepath.Join(k.dir, v.PersistentVolumeClaim.ClaimName)
		}
	}
	return filepath.Join(k.dir, p.Metadata.UID, volume)
}

func (k *kubelet) fillVolumes(p *process) {
	for _, v := range p.Spec.Volumes {
		folder := k.folderOf(p, v.Name)
		k.check(os.MkdirAll(folder, 0o700))
		var config struct{ Data map[string]string }
		if v.ConfigMap != nil {
			k.call("GET", k.path(configMaps, v.ConfigMap.Name), "", &config)
		}
		for name, text := range config.Data {
			k.check(os.WriteFile(filepath.Join(folder, name), []byte(k.localize(p, text)), 0o600))
		}
		if v.Secret != nil {
			for name, data := range k.secret(v.Secret.SecretName) {
				k.check(os.WriteFile(filepath.Join(folder, name), data, 0o600))
			}
		}
	}
}

// localize turns the paths and addresses that a container would see into this machine's.
func (k *kubelet) localize(p *process, text string) string {
	for _, mount := range p.VolumeMounts {
		text = regexp.MustCompile(`(^|[="])`+mount.MountPath+`($|[/"])`).ReplaceAllString(text, "${1}"+k.folderOf(p, mount.Name)+"${2}")
	}
	for _, port := range p.Ports { // nobody else reaches a pod's loopback
		number := strconv.Itoa(port.ContainerPort)
		text = regexp.MustCompile(`127\.0\.0\.1:`+number+`\b`).ReplaceAllString(text, k.addressOf("loopback."+p.Metadata.Name, number))
	}
	return regexp.MustCompile(`(0\.0\.0\.0|[a-z0-9.-]+\.svc):\d+`).ReplaceAllStringFunc(text, func(address string) string {
		host, port, _ := strings.Cut(address, ":")
		if host == "0.0.0.0" {
			return k.addressOf(p.Metadata.Name, port)
		}
		names := strings.Split(strings.TrimSuffix(host, "."+k.name+".svc"), ".")
		if len(names) == 1 {
			return k.service(names[0], port)
		}
		k.call("GET", k.path(services, names[1]), "", nil) // which gives the pod that name
		return k.addressOf(names[0], port)
	})
}

func (k *kubelet) addressOf(host, port string) string {
	key := host + ":" + port
	for k.addresses[key] == "" {
		if free := freeAddress(k.T); !slices.Contains(slices.Collect(maps.Values(k.addresses)), free) {
			k.addresses[key] = free
		}
	}
	return k.addresses[key]
}

// service returns the address of a proxy to a Service's first pod that is ready.
func (k *kubelet) service(name, port string) string {
	if address := k.addresses[name+":"+port]; address != "" {
		return address
	}
	var service struct {
		Spec struct {
			Selector map[string]string
			Ports    []struct {
				Port       int
				TargetPort string
			}
		}
	}
	k.call("GET", k.path(services, name), "", &service)
	if strconv.Itoa(service.Spec.Ports[0].Port) != port {
		k.Fatalf("%s has no port %s", name, port)
	}
	listener, err := net.Listen("tcp", k.addressOf(name, port))
	k.check(err)
	k.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			k.update(func() {
				if i := slices.IndexFunc(k.processes, func(p *process) bool { return p.isReady && p.matches(service.Spec.Selector) }); i >= 0 {
					go forward(conn, k.processes[i].ports[service.Spec.Ports[0].TargetPort])
				} else {
					conn.Close()
				}
			})
		}
	}()
	return listener.Addr().String()
}

func forward(from net.Conn, address string) {
	defer from.Close()
	to, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(to, from) // either end closes the other
		to.Close()
	}()
	_, _ = io.Copy(from, to)
}
