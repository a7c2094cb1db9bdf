package batch

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
)

// desk is a folder in which one run follows another. Its model numbers its answers, so a reused one shows.
type desk struct {
	*testing.T
	output, model string
	answers       int
}

func newDesk(t *testing.T, output string) *desk {
	t.Chdir(t.TempDir())
	return &desk{T: t, output: output, model: "m"}
}

// run answers a table of one-letter prompts. It fails the prompt x, and is interrupted at the prompt !.
func (d *desk) run(prompts, wantErr string) {
	d.Helper()
	b := newBatch(d.T, "in.csv", "prompt\n"+strings.Join(strings.Split(prompts, ""), "\n"), d.output)
	ctx, interrupt := context.WithCancel(d.Context())
	defer interrupt()
	output, err := b.OpenOutput(d.output, true, quiet)
	if err == nil {
		defer output.Close()
		err = output.Finish(b.Run(ctx, answering(func(prompt string) client.Result {
			if prompt == "!" {
				interrupt()
			}
			if prompt == "x" || ctx.Err() != nil {
				return client.Result{Error: client.ErrStageFailed}
			}
			if prompt != "0" { // which asks for the model
				d.answers++
			}
			return client.Result{Text: fmt.Sprint(d.answers), Fingerprint: d.model}
		}), output.Journal))
	}
	if (err == nil) != (wantErr == "") || !strings.Contains(fmt.Sprint(err), wantErr) {
		d.Fatalf("%s: got error %v, want %q", prompts, err, wantErr)
	}
}

func (d *desk) read(path string) string {
	d.Helper()
	content, err := os.ReadFile(path)
	check(d.T, err)
	return string(content)
}

func (d *desk) expect(path, rows string) {
	d.Helper()
	if got := d.read(path); got != "\ufeffprompt,answer,error\n"+rows {
		d.Fatalf("%s has\n%s\nwant\n%s", path, got, rows)
	}
}

func (d *desk) expectFiles(want string) {
	d.Helper()
	if names, _ := filepath.Glob("*"); strings.Join(names, " ") != want {
		d.Fatalf("the folder has %q, want %s", names, want)
	}
}

func TestARunGoesOnFromWhereItWas(t *testing.T) {
	d := newDesk(t, "out.csv")
	d.run("aab!c", "interrupted; out.csv was not written: the rows so far are in "+filepath.Join("out.csv.partial", "results.csv"))
	d.expectFiles("out.csv.partial")
	d.run("cbaaxa", "(3 reused, 2 new, 1 failed)")
	d.expect("out.csv", "c,4,\nb,3,\na,1,\na,2,\nx,,row 6: \na,5,\n")
	d.run("cbaada", "")
	d.expect("out.csv", "c,4,\nb,3,\na,1,\na,2,\nd,6,\na,5,\n")
	d.expectFiles("out.csv")
}

func TestATrialRunKeepsTheAnswersOfAnUnfinishedOne(t *testing.T) {
	d := newDesk(t, "out.csv")
	d.run("abc!", "interrupted")
	d.run("ad", "")
	d.run("abcd", "")
	d.expect("out.csv", "a,1,\nb,2,\nc,3,\nd,5,\n")
	d.expectFiles("out.csv")
}

func TestAnswersToOtherRowsAreKept(t *testing.T) {
	d := newDesk(t, "out.csv")
	d.run("ab", "")
	d.run("acd", "its row 3 answers a job that the new results lack, or have in another order; to replace it, delete it")
	d.expect("out.csv", "a,1,\nb,2,\n")
	check(t, os.Remove(d.output))
	d.run("acd", "")
	d.expect("out.csv", "a,3,\nc,4,\nd,5,\n")
}

func TestAnotherModelsAnswersAreNotReused(t *testing.T) {
	d := newDesk(t, "out.csv")
	d.run("ab!", "(0 reused, 2 new, 0 failed)")
	d.model = "other"
	d.run("ab", "")
	d.expect("out.csv", "a,3,\nb,4,\n")
}

func TestAFileIsNeverReplacedWithLess(t *testing.T) {
	for _, extension := range []string{".csv", ".tsv", ".xlsx", ".jsonl"} {
		t.Run(extension, func(t *testing.T) {
			d := newDesk(t, "out"+extension)
			d.run("abc", "")
			first := d.read(d.output)
			d.run("de!", "interrupted")
			d.run("dex", "the results are in out.2"+extension+", and "+d.output+" was kept: it has more answers (3 against 2)")
			d.run("dex", "the results are in out.2"+extension)
			d.run("d", "the results are in out.3"+extension)
			if d.read(d.output) != first {
				t.Fatal("the output has changed")
			}
			d.run("abcde", "")
			if d.read(d.output) == first {
				t.Fatal("the output has not changed")
			}
			d.expectFiles("out.2" + extension + " out.3" + extension + " " + d.output)
		})
	}
}

func TestTheUsersOwnContentIsKept(t *testing.T) {
	d := newDesk(t, "out.csv")
	for content, wantErr := range map[string]string{
		"name,phone\nAda,1\n":                   "out.csv exists, and it does not hold results",
		"prompt,answer,checked,error\na,1,y,\n": `the results are in out.2.csv, and out.csv was kept: it has the column "checked"`,
	} {
		check(t, os.WriteFile(d.output, []byte(content), 0o600))
		d.run("a", wantErr)
		if got := d.read(d.output); got != content {
			t.Errorf("the file has %q", got)
		}
	}
	d.expect("out.2.csv", "a,1,\n")
}

func TestOneRunAtATimeWritesAFile(t *testing.T) {
	d := newDesk(t, "out.csv")
	first, err := newBatch(t, "jobs", "a", d.output).OpenOutput(d.output, true, quiet)
	check(t, err)
	d.run("a", "another run is writing out.csv")
	first.Close()
	d.expectFiles("")
	d.run("a", "")
}

func TestALinkAndAModeStay(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no modes, and links need a privilege")
	}
	d := newDesk(t, "link.csv")
	check(t, os.Symlink("target.csv", d.output))
	d.run("a", "")
	check(t, os.Chmod("target.csv", 0o640))
	d.run("ab", "")
	d.expect("target.csv", "a,2,\nb,3,\n")
	if info, err := os.Stat("target.csv"); err != nil || info.Mode() != 0o640 {
		t.Errorf("got %v and %v", info, err)
	}
}
