//go:build integration

package deploy

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
)

const chart = "helm/sluice"

func helmTemplate(chart string, settings ...string) *exec.Cmd {
	cmd := exec.Command("helm", "template", "r", chart, "--set", "image.repository=sluice,image.tag=new,models.m.source=org/repo")
	for _, setting := range settings {
		cmd.Args = append(cmd.Args, "--set", setting)
	}
	return cmd
}

func TestChartRefusesMistakesByName(t *testing.T) {
	t.Parallel()
	const pool = "models.m.pools.p."
	for setting, mention := range map[string]string{
		"image.repository=":                                 "no image is published",
		"image.repository=sluice:1":                         "/image/repository",
		"models.m.sorce=x":                                  "'sorce' not allowed",
		"models.My_Model.source=x":                          "My_Model",
		"models.n.source=x,models.n.name=m":                 "both have the name m",
		"defaultModel=n":                                    "defaultModel is n",
		"worker.memory=4G":                                  "/worker/memory",
		"worker.settings.memory=4GiB":                       "settings.memory must be below",
		"orchestrator.settings.token=x":                     "orchestrator.settings.token cannot be set",
		"orchestrator.settings.queue-storage=19GiB":         "exceed 90% of nats.volume.size",
		"nats.replicas=2":                                   "/nats/replicas",
		"nats.external.url=nats://u:p@host":                 "must have no login",
		"nats.external.url=nats://host":                     "set nats.external.existingSecret",
		pool + "stages={prefill,decode}":                    "no pool with the stage postprocess",
		pool + "stages={prefill,decode,postprocess,encode}": "does not use the stage encode",
		pool + "stages={decode}," + pool + "parts=2":        "must include prefill and decode",
		pool + "gpu=true":                                   "set image.cudaTag",
		pool + "autoscaling.enabled=true":                   "set keda.prometheusURL",
		pool + "volume.existingClaim=c":                     "needs the type shared",
		pool + "parts=2,models.m.pools.p-1.cpu=1":           "would both be named r-sluice-m-p-1",
		"models." + strings.Repeat("n", 40) + ".source=x":   "over 52 characters",

		pool + "volumes[0].name=v," + pool + "volumes[0].emptyDir.medium=Memory": "count against the pod's memory",
		pool + "layers=auto," + pool + "autoscaling.enabled=true":                "set its autoscaling.maxReplicas to 1",
	} {
		refusal(t, helmTemplate(chart, setting), mention)
	}
}

func TestChartTakesMillicores(t *testing.T) {
	t.Parallel()
	for cpu, threads := range map[string]string{"2500m": "2", "500m": "1", "2.5": "2", "16": "16"} {
		rendered := output(t, helmTemplate(chart, "worker.limitCPU=false,worker.cpu="+cpu))
		if !strings.Contains(rendered, `"--threads=`+threads+`"`) || !strings.Contains(rendered, `cpu: "`+cpu+`"`) {
			t.Errorf("a cpu of %s is not requested, with %s threads", cpu, threads)
		}
	}
}

func TestChartTakesTheValuesInTheDocs(t *testing.T) {
	t.Parallel()
	examples := regexp.MustCompile("(?s)```yaml values\n(.*?)```").FindAllStringSubmatch(read(t, "../docs/kubernetes.md"), -1)
	if len(examples) == 0 {
		t.Fatal("there are none")
	}
	for _, example := range examples {
		cmd := exec.Command("helm", "template", chart, "--set", "image.repository=sluice,image.tag=new", "--values", "-")
		cmd.Stdin = strings.NewReader(example[1])
		output(t, cmd)
	}
}

// The chart's files are links to those beside it, and a package must have their contents.
func TestPackagedChart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	output(t, exec.Command("helm", "lint", "--strict", chart, "--values", "helm/testdata/everything.yaml"))
	output(t, exec.Command("helm", "package", chart, "--destination", dir))
	packages, _ := filepath.Glob(filepath.Join(dir, "*.tgz")) // the pattern is valid
	rendered := output(t, helmTemplate(packages[0], "monitoring.alerts=true,monitoring.dashboard=true"))
	for _, want := range []string{"SluiceBacklogStuck", "__rate_interval", "SUBMITTERS", "/nats:" + server.VERSION + `"`} {
		if !strings.Contains(rendered, want) {
			t.Errorf("it has no %s", want)
		}
	}
}
