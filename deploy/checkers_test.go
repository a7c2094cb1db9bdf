//go:build integration

package deploy

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"
)

// output runs a program that must succeed, and returns all that it printed.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	printed, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v (.ci/needs-deploy.sh installs the checkers)\n%s", cmd, err, printed)
	}
	return string(printed)
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// copyWith copies a file into dir, with pairs of old and new text replaced.
func copyWith(t *testing.T, path, dir string, pairs ...string) string {
	t.Helper()
	text := read(t, path)
	for i := 0; i < len(pairs); i += 2 {
		if !strings.Contains(text, pairs[i]) {
			t.Fatalf("%s has no %q", path, pairs[i])
		}
		text = strings.ReplaceAll(text, pairs[i], pairs[i+1])
	}
	copied := filepath.Join(dir, filepath.Base(path))
	if err := os.WriteFile(copied, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return copied
}

func TestDashboardIsWhatTheGeneratorMakes(t *testing.T) {
	generate := exec.Command("go", "run", "-C", "grafana/generate", ".")
	generate.Stderr = os.Stderr
	made, err := generate.Output()
	if err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(made, []byte(read(t, "grafana/dashboards/sluice.json"))) {
		t.Error("it is stale: go run -C deploy/grafana/generate . > deploy/grafana/dashboards/sluice.json")
	}
}

func TestAlertRules(t *testing.T) {
	output(t, exec.Command("promtool", "check", "rules", "prometheus/alerts.yml"))
	output(t, exec.Command("promtool", "test", "rules", "prometheus/alerts_test.yml"))
}

func TestDockerfile(t *testing.T) {
	output(t, exec.Command("hadolint", "Dockerfile"))
}

func TestComposeFile(t *testing.T) {
	check := exec.Command("docker-compose", "--file", "compose.yaml", "config")
	check.Env = append(os.Environ(), "SLUICE_TOKEN=a", "SLUICE_NATS_TOKEN=b", "GRAFANA_PASSWORD=c")
	var stack struct {
		Services map[string]struct {
			Ports []struct {
				HostIP string `yaml:"host_ip"`
			}
			Volumes []struct{ Type, Source string }
		}
	}
	if err := yaml.Unmarshal([]byte(output(t, check)), &stack); err != nil || len(stack.Services) != 5 {
		t.Fatalf("%d services: %v", len(stack.Services), err)
	}
	for name, service := range stack.Services {
		for _, port := range service.Ports {
			if port.HostIP != "127.0.0.1" {
				t.Errorf("%s opens a port to other machines", name)
			}
		}
		for _, volume := range service.Volumes {
			if _, err := os.Stat(volume.Source); volume.Type == "bind" && err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}

// Grafana has no checker for provisioning, so this holds the files against the Compose file.
func TestProvisioningMatchesTheComposeFile(t *testing.T) {
	var provisioned struct {
		Datasources []struct {
			UID, URL string
			JSONData struct {
				Links []struct {
					Name string
					UID  string `yaml:"datasourceUid"`
				} `yaml:"exemplarTraceIdDestinations"`
			} `yaml:"jsonData"`
		}
		Providers []struct{ Options struct{ Path string } }
	}
	for _, file := range []string{"datasources/prometheus.yml", "dashboards/sluice.yml"} {
		if err := yaml.Unmarshal([]byte(read(t, "grafana/provisioning/"+file)), &provisioned); err != nil {
			t.Fatal(err)
		}
	}
	compose := read(t, "compose.yaml")
	if link := provisioned.Datasources[0].JSONData.Links[0]; link.Name != exemplarLabel || link.UID != provisioned.Datasources[1].UID {
		t.Errorf("exemplars lead to %+v", link)
	}
	wanted := []string{"./grafana/dashboards:" + provisioned.Providers[0].Options.Path + ":"}
	for _, source := range provisioned.Datasources {
		service, port, _ := strings.Cut(strings.TrimPrefix(source.URL, "http://"), ":")
		wanted = append(wanted, "\n  "+service+":", ":"+port+`"`)
	}
	for _, want := range wanted {
		if !strings.Contains(compose, want) {
			t.Errorf("compose.yaml has no %q", want)
		}
	}
}

func TestSystemdUnit(t *testing.T) {
	// The checker wants the program to exist, and only warns of a key that it does not know.
	unit := copyWith(t, "sluice.service", t.TempDir(), "ExecStart=sluice ", "ExecStart=true ")
	if warnings := output(t, exec.Command("systemd-analyze", "verify", unit)); strings.Contains(warnings, "sluice.service") {
		t.Error(warnings)
	}
}

// Any device policy but systemd's default keeps a service from /dev/nvidia*, and in older releases ProtectClock brings one.
func TestTheUnitCanOpenAGPU(t *testing.T) {
	unit := copyWith(t, "sluice.service", t.TempDir(), "ExecStart=sluice ", "ExecStart=true ")
	verify := exec.Command("systemd-analyze", "verify", unit)
	verify.Env = append(os.Environ(), "SYSTEMD_LOG_LEVEL=debug") // which prints the settings, with those that others imply
	_, settings, _ := strings.Cut(output(t, verify), "-> Unit sluice.service:")
	for _, want := range []string{"PrivateDevices: no", "ProtectClock: no", "DevicePolicy: auto"} {
		if !strings.Contains(settings, want) {
			t.Errorf("the unit lacks %q", want)
		}
	}
	if strings.Contains(settings, "DeviceAllow:") {
		t.Error("the unit has a list of devices")
	}
}
