//go:build integration

package deploy

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// cluster is Kubernetes' control plane without any node. It has the resources of KEDA and of the Prometheus Operator.
type cluster struct {
	*testing.T
	url, kubeconfig string
	client          *http.Client
	// certFile and keyFile are good for 127.0.0.1, as a server, a client and their authority.
	certFile, keyFile string
}

func (c *cluster) check(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *cluster) write(name string, data []byte) (path string) {
	path = filepath.Join(c.TempDir(), name)
	c.check(os.WriteFile(path, data, 0o600))
	return path
}

func (c *cluster) makeCertificate() {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	c.check(err)
	template := &x509.Certificate{
		NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: true, BasicConstraintsValid: true,
	}
	template.Subject.CommonName = "test"
	cert, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	c.check(err)
	private, err := x509.MarshalECPrivateKey(key)
	c.check(err)
	c.certFile = c.write("tls.crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}))
	c.keyFile = c.write("tls.key", pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: private}))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(read(c.T, c.certFile)))
	c.client = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
}

func startCluster(t *testing.T) *cluster {
	apiServer, err := exec.LookPath("kube-apiserver")
	if err != nil {
		t.Fatalf("%v (.ci/needs-helm.sh installs it)", err)
	}
	address, store, peers := freeAddress(t), "http://"+freeAddress(t), "http://"+freeAddress(t)
	c := &cluster{T: t, url: "https://" + address}
	c.makeCertificate()
	c.kubeconfig = c.write("kubeconfig", fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: test,
		clusters: [{name: test, cluster: {server: %q, certificate-authority: %q}}], users: [{name: test, user: {token: %q}}],
		contexts: [{name: test, context: {cluster: test, user: test}}]}`, c.url, c.certFile, token))

	background(t, "etcd", "--data-dir", t.TempDir(), "--unsafe-no-fsync", "--listen-client-urls", store, "--advertise-client-urls", store,
		"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default="+peers,
		"--heartbeat-interval=20", "--election-timeout=100")
	_, port, _ := net.SplitHostPort(address)
	background(t, apiServer, "--etcd-servers", store, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port", port,
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24", "--enable-priority-and-fairness=false",
		"--tls-cert-file", c.certFile, "--tls-private-key-file", c.keyFile,
		"--token-auth-file", c.write("tokens", []byte(token+",test,1,system:masters")), "--service-account-issuer", c.url,
		"--service-account-key-file", c.keyFile, "--service-account-signing-key-file", c.keyFile)
	await(t, func() string { return c.try("GET", "/readyz", "", nil) })
	background(t, "kube-controller-manager", "--kubeconfig", c.kubeconfig, "--secure-port=0", "--leader-elect=false",
		"--controllers=deployment,replicaset,statefulset,serviceaccount", "--kube-api-qps=500", "--kube-api-burst=500")

	installed, err := filepath.EvalSymlinks(apiServer)
	c.check(err)
	definitions, _ := filepath.Glob(filepath.Join(installed, "../../definitions/*.yaml")) // the pattern is valid
	if len(definitions) != 3 {
		t.Fatalf("found the definitions %q (.ci/needs-helm.sh installs them)", definitions)
	}
	for _, path := range definitions {
		c.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", read(t, path), nil)
	}
	for _, kind := range []string{scaledObjects, podMonitors, prometheusRules} {
		await(t, func() string { return c.try("GET", fmt.Sprintf(kind, "default"), "", nil) })
	}
	return c
}

// The paths of some kinds of object, for a namespace.
const (
	pods            = "/api/v1/namespaces/%s/pods"
	secrets         = "/api/v1/namespaces/%s/secrets"
	configMaps      = "/api/v1/namespaces/%s/configmaps"
	services        = "/api/v1/namespaces/%s/services"
	scaledObjects   = "/apis/keda.sh/v1alpha1/namespaces/%s/scaledobjects"
	podMonitors     = "/apis/monitoring.coreos.com/v1/namespaces/%s/podmonitors"
	prometheusRules = "/apis/monitoring.coreos.com/v1/namespaces/%s/prometheusrules"
)

// try sends YAML, or JSON for a patch, and reads the answer into result unless that is nil. It returns what went wrong.
func (c *cluster) try(method, path, body string, result any) (problem string) {
	request, err := http.NewRequest(method, c.url+path, strings.NewReader(body))
	c.check(err)
	request.Header.Set("Authorization", "Bearer "+token)
	request.Header.Set("Content-Type", "application/yaml")
	if method == "PATCH" {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := c.client.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode >= 300 {
		return fmt.Sprintf("%s %s: %s %v", method, path, answer, err)
	}
	if result != nil {
		c.check(json.Unmarshal(answer, result))
	}
	return ""
}

func (c *cluster) call(method, path, body string, result any) {
	c.Helper()
	if problem := c.try(method, path, body, result); problem != "" {
		c.Fatal(problem)
	}
}

// namespace admits only pods of the Pod Security level restricted.
type namespace struct {
	*cluster
	name string
}

func (c *cluster) namespace(name string) namespace {
	n := namespace{c, name}
	c.call("POST", "/api/v1/namespaces", `{metadata: {name: `+name+`, labels: {pod-security.kubernetes.io/enforce: restricted}}}`, nil)
	await(c.T, func() string { return c.try("GET", "/api/v1/namespaces/"+name+"/serviceaccounts/default", "", nil) })
	return n
}

func (n namespace) path(kind, name string) string {
	return strings.TrimSuffix(fmt.Sprintf(kind, n.name)+"/"+name, "/")
}

func list[T any](n namespace, kind string) []T {
	n.Helper()
	var all struct{ Items []T }
	n.call("GET", n.path(kind, ""), "", &all)
	return all.Items
}

func (n namespace) secret(name string) map[string][]byte {
	n.Helper()
	var secret struct{ Data map[string][]byte }
	n.call("GET", n.path(secrets, name), "", &secret)
	return secret.Data
}

func (n namespace) addSecret(name string, data map[string]string) {
	body, _ := json.Marshal(map[string]any{"metadata": map[string]string{"name": name}, "stringData": data}) // strings cannot fail
	n.call("POST", n.path(secrets, ""), string(body), nil)
}

// helm installs or upgrades a release. It applies on the server's side, which refuses a field that it does not know.
func (n namespace) helm(release string, args ...string) *exec.Cmd {
	cmd := exec.Command("helm", append([]string{
		"upgrade", "--install", "--server-side=true", "--kubeconfig", n.kubeconfig, "--namespace", n.name, release, chart,
	}, args...)...)
	cmd.Env = append(os.Environ(), "KUBECACHEDIR="+filepath.Join(filepath.Dir(n.kubeconfig), "cache"))
	return cmd
}

// refusal runs a program that must fail, and say why.
func refusal(t *testing.T, cmd *exec.Cmd, mention string) {
	t.Helper()
	var printed bytes.Buffer
	cmd.Stderr = &printed
	if err := cmd.Run(); err == nil || !strings.Contains(printed.String(), mention) {
		t.Errorf("%s: got %v, want an error with %q\n%s", cmd, err, mention, &printed)
	}
}
