//go:build integration

package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestATableSurvivesAKillOfEverything(t *testing.T) {
	t.Parallel()
	const rows = 100
	for _, mode := range []string{"--queue=true", "--queue=false"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			data := t.TempDir()
			table, want := numberedTable(t, rows)
			output := table + ".csv"
			submit := func(p *echoPipeline) *exec.Cmd {
				return command(t, "submit", "--nats", p.url("nats"), mode, "--jobs", table, "--template", "{a}", "--output", output)
			}
			first := startEchoPipeline(t, rows, rows/2, nil, "--data-dir", data)
			doomed := background(t, submit(first))
			eventually(t, "half of the rows are in the draft", func() bool {
				draft, _ := os.ReadFile(output + ".partial/results.csv")
				return strings.Count(string(draft), "\n") == 1+rows/2
			})
			doomed.kill()
			first.kill()
			if _, err := os.Stat(output); err == nil {
				t.Fatal("half a table is in the output's place")
			}

			second := startEchoPipeline(t, rows, rows, nil, "--data-dir", data)
			finish(t, submit(second), "").expectEnd(t, 0, " failed=0")
			expectFile(t, output, want("a"))
			for i := 1; i < rows/2; i++ { // 0 is also the prompt that asks for the model
				if second.runs[i].Load() != 0 {
					t.Fatalf("job %d ran again", i)
				}
			}
		})
	}
}

// A limit on the size of files fails a write as a full disk does.
func TestAFailedWriteLosesNoResults(t *testing.T) {
	t.Parallel()
	table, _ := numberedTable(t, 20)
	output := table + ".jsonl"
	run := []string{"run", "--model", testmodel.GGUF(t, "moe", "q8_0"), "-n", "2", "--jobs", table, "--output", output, "--template"}
	sluice(t, append(run, "{a}")...).succeeded(t)
	before, err := os.ReadFile(output)
	check(t, err)

	limited := command(t, append(run, "{b}")...)
	limited.Path, limited.Args = "/bin/bash", append([]string{"bash", "-c", `ulimit -f 16 && exec "$0" "$@"`}, limited.Args...)
	finish(t, limited, "").expectEnd(t, exitFailed, "file too large; "+output+" was not written")
	expectFile(t, output, string(before))
	again := sluice(t, append(run, "{b}")...)
	again.expectEnd(t, 0, "failed=0")
	if strings.Contains(again.lastLine(), "reused=0") {
		t.Errorf("got %s", again.lastLine())
	}
}

func TestOutputMayBeAStream(t *testing.T) {
	t.Parallel()
	log := writeFile(t, "log", "earlier\n")
	run := command(t, "run", "--model", testmodel.GGUF(t, "moe", "q8_0"), "-n", "1", "--brief", "--jobs", numberedPrompts(t, 2), "--output")
	script := `"$0" "$@" /dev/stdout >>"$LOG" && "$0" "$@" /dev/fd/3 3>>"$LOG" && "$0" "$@" /dev/fd/3 3>&1 >/dev/null | cat >>"$LOG"`
	run.Path, run.Args, run.Env = "/bin/bash", append([]string{"bash", "-c", script}, run.Args...), append(run.Env, "LOG="+log)
	finish(t, run, "").succeeded(t)
	if got, _ := os.ReadFile(log); !strings.HasPrefix(string(got), "earlier\n") || strings.Count(string(got), `"text"`) != 6 {
		t.Errorf("got\n%s", got)
	}
}

func TestPythonReadsTheTables(t *testing.T) {
	t.Parallel()
	const (
		readCSV  = `list(csv.reader(open(sys.argv[1], encoding="utf-8-sig", newline="")))`
		readXLSX = `[[c.value if c.data_type != "f" else "FORMULA" for c in row] for row in openpyxl.load_workbook(sys.argv[1]).active]`
	)
	table := writeFile(t, "in.csv", "prompt,=code,n\n\" a, \"\"b\"\"\n<c> \",007,-1.5\n@a,12345678901234567890,3\n")
	for extension, c := range map[string]struct{ read, want string }{
		".csv": {readCSV, `[['prompt', "'=code", 'n', 'verdict', 'score', 'error'], [' a, "b"\n<c> ', '007', '-1.5', "'=très bien", '-2', ''], ` +
			`["'@a", '12345678901234567890', '3', "'=très bien", '-2', '']]`},
		".xlsx": {readXLSX, `[['prompt', '=code', 'n', 'verdict', 'score', 'error'], [' a, "b"\n<c> ', '007', -1.5, '=très bien', -2, None], ` +
			`['@a', '12345678901234567890', 3, '=très bien', -2, None]]`},
	} {
		sluice(t, "run", "--model", testmodel.GGUF(t, "moe", "q8_0"), "--schema", writeFile(t, "verdict.json", verdictSchema),
			"--jobs", table, "--output", table+extension).succeeded(t)
		python := exec.Command("openpyxl-python", "-Xutf8", "-c", fmt.Sprintf("import csv, openpyxl, sys; print(%s)", c.read), table+extension)
		if got := finish(t, python, ""); got.stdout != c.want+"\n" {
			t.Errorf("%s: got\n%s%swant\n%s", extension, got.stdout, got.stderr, c.want)
		}
	}
}
