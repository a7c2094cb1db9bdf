package jobsfile

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
)

const hi = `"messages":[{"role":"user","content":"Hi"}]`

func batchLine(id, more string) string {
	return `{"custom_id":` + id + `,"method":"POST","url":"/v1/chat/completions","body":{"model":"m",` + hi + more + "}}\n"
}

func TestEachKindOfObjectBecomesAJob(t *testing.T) {
	const parts = `"messages":[{"role":"user","content":[{"type":"text","text":"Hi"}]}]`
	for _, c := range []struct {
		text, job, rawID string
		needsBatch       bool
	}{
		{`{"id":"a-1","prompt":"a","max_tokens":16.0}`, `{"id":"a-1","prompt":"a","max_tokens":16}`, `"a-1"`, false},
		{`{"id":"7","prompt":"a"}`, `{"id":"7","prompt":"a"}`, `"7"`, false},
		{`{"id":12345678901234567890,"prompt":"a"}`, `{"id":"12345678901234567890","prompt":"a"}`, `12345678901234567890`, true},
		{`{"id":"inv/2024.pdf","prompt":"a"}`, `{"id":"inv/2024.pdf","prompt":"a"}`, `"inv/2024.pdf"`, true},
		{`{"id":7,"model":"m",` + parts + `,"max_completion_tokens":16.0}`, `{"id":"7","model":"m",` + hi + `,"max_tokens":16}`, `7`, true},
		{`{"model":"m","prompt":"a"}`, `{"model":"m","prompt":"a"}`, ``, false},
		{`{` + parts + `}`, `{` + hi + `}`, ``, true},
		{batchLine(`7`, `,"seed":1`), `{"id":"7","model":"m",` + hi + `,"seed":1}`, `7`, true},
	} {
		f, entries := read(t, "jobs", c.text, Options{})
		got, err := wire.Marshal(entries[0].Job)
		check(t, err)
		if string(got) != c.job || string(entries[0].RawID) != c.rawID || entries[0].Err != nil || f.NeedsBatch != c.needsBatch {
			t.Errorf("%s: got %s with the id %s, %v; needs a batch: %v", c.text, got, entries[0].RawID, entries[0].Err, f.NeedsBatch)
		}
	}
}

func TestMetadataStaysAsItIs(t *testing.T) {
	const metadata = `{"z":16.0,"a":[12345678901234567890,"<é>"]}`
	for rest, template := range map[string]string{
		`"prompt":"a","max_tokens":16.0`: "", `"model":"m",` + hi: "", `"promt":"a"`: "", `"text":"a"`: "{text}",
	} {
		_, entries := read(t, "jobs", `{"metadata":`+metadata+`,`+rest+`}`, Options{Template: template})
		if got := string(entries[0].Job.Metadata); got != metadata {
			t.Errorf("%s: got %s", rest, got)
		}
	}
}

func TestAMistakeInAnObjectIsNamed(t *testing.T) {
	const picture = `"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"a"}}]}]`
	for text, mention := range map[string]string{
		`{"prompt":"a","temprature":0}`:                `"temperature"`,
		`{` + hi + `,"temprature":0}`:                  `"temperature"`,
		`{"messages":[{"role":"user","contnt":"Hi"}]}`: `"content"`,
		`{` + hi + `,"prompt":"a"}`:                    "not both",
		`{` + hi + `,"max_tokens":-1}`:                 "max_tokens",
		`{` + hi + `,"id":[]}`:                         "id must be",
		`{"model":"m",` + hi + `,"n":2}`:               "n must be 1",
		`{"model":"m",` + picture + `}`:                "image",
		`{"custom_id":"a","params":{}}`:                "Anthropic",
		`{"id":1,"text":"a"}`:                          "--template",
		batchLine(`"a"`, `,"temperature":-1`):          "temperature",
		batchLine(`"a\nb"`, ``):                        "id",
	} {
		if _, entries := read(t, "jobs", text, Options{}); !strings.Contains(fmt.Sprint(entries[0].Err), mention) {
			t.Errorf("%s: got %v, want %s", text, entries[0].Err, mention)
		}
	}
	_, entries := read(t, "jobs", `{"model":"m",`+hi+`,"top_a":1}`, Options{})
	if entries[0].Err != nil || !strings.Contains(fmt.Sprint(entries[0].Warnings), "top_a") {
		t.Errorf("a request's unknown field gave %+v", entries[0])
	}
}

func TestALineThatEmbedsGetsNoAdviceOnTemplates(t *testing.T) {
	_, entries := read(t, "jobs", `{"embed":{"input":"a"}}`+"\n"+`{"embed":{"input":7}}`, Options{})
	got := fmt.Sprint(entries[1].Err)
	if entries[0].Err != nil || !strings.Contains(got, "embed.input must be") || strings.Contains(got, "--template") {
		t.Errorf("got %v and %s", entries[0].Err, got)
	}
}

func TestABadLineKeepsItsCustomID(t *testing.T) {
	for _, rest := range []string{`"params":{}}`, `"prompt":"a"}`, `"url":"/v1/completions"}`, `"body":{"mess`} {
		_, entries := read(t, "jobs", `{"custom_id":"c5",`+rest, Options{})
		if e := entries[0]; e.Err == nil || string(e.RawID) != `"c5"` || e.IsFormless {
			t.Errorf("%s: got %+v", rest, e)
		}
	}
}

func TestEveryJobOfABatchLineIsFilledAndHasItsOwnID(t *testing.T) {
	fill := func(job client.Job) client.Job {
		job.Date = "2025-01-31"
		return job
	}
	text := batchLine(`"a"`, `,"n":2`) + batchLine(`"a#2"`, ``) + batchLine(`"a"`, `,"n":2`)
	f, entries := read(t, "jobs", text, Options{Fill: fill})
	jobs := entries[0].BatchLine.Jobs
	if !f.HasBatchLines || f.Invalid != 2 || len(jobs) != 2 || jobs[1].Date == "" || entries[2].BatchLine.Jobs != nil {
		t.Errorf("got %+v with %+v", f, entries)
	}
}
