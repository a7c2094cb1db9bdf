//go:build integration && linux

package main

import (
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// cluster is three NATS servers with JetStream, each a process.
type cluster struct {
	t       testing.TB
	urls    string
	configs []string
	nodes   []*process
}

func startCluster(t testing.TB) *cluster {
	const size = 3
	addresses := freeAddresses(t, 2*size)
	clients, routes := addresses[:size], addresses[size:]
	c := &cluster{t: t, urls: "nats://" + strings.Join(clients, ",nats://"), nodes: make([]*process, size)}
	for i := range size {
		c.configs = append(c.configs, writeFile(t, "nats.conf", fmt.Sprintf(
			"server_name: n%d\nlisten: %q\njetstream {store_dir: %q}\ncluster {name: test, listen: %q, routes: [\"nats://%s\"]}\n",
			i, clients[i], t.TempDir(), routes[i], strings.Join(routes, `", "nats://`))))
		c.restart(i)
	}
	eventually(t, "the cluster has a leader", func() bool {
		return !slices.ContainsFunc(c.nodes, func(node *process) bool { return !strings.Contains(node.wholeLog(), "metadata leader") })
	})
	return c
}

// restart returns when the node takes clients again.
func (c *cluster) restart(i int) {
	if c.nodes[i] != nil {
		c.nodes[i].kill()
	}
	cmd := command(c.t)
	cmd.Env = []string{"RUN_AS_NATS=" + c.configs[i]}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	c.nodes[i] = background(c.t, cmd)
	eventually(c.t, "a NATS node is ready", func() bool { return strings.Contains(c.nodes[i].wholeLog(), "Server is ready") })
}

// freeAddresses lie below the ports that the system hands out, so that none is taken while its node is down.
func freeAddresses(t testing.TB, n int) (addresses []string) {
	for port := 20000 + rand.IntN(10000); len(addresses) < n && port < 32768; port++ {
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			addresses = append(addresses, listener.Addr().String())
			check(t, listener.Close())
		}
	}
	return addresses
}
