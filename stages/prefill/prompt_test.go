package prefill

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/text/tokenizer"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/footprint"
)

func promptsOf(t testing.TB, path string) *prompts {
	file, err := gguf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	tok, err := tokenizer.New(file.Metadata)
	if err != nil {
		t.Fatal(err)
	}
	return newPrompts(tok, file.Metadata)
}

// largeTexts returns jobs of about size bytes whose bulk is text for the model.
func largeTexts(size int) map[string]string {
	jobs := map[string]string{}
	for name, unit := range map[string]string{
		"prose": "The sky is blue, isn't it? ", "word": "the", "spaces": " ", "lines": `\n `, "digits": "1", "marks": "e\u0301",
		"specials": "<|im_end|>",
	} {
		text := "a" + strings.Repeat(unit, size/len(unit)) + "a"
		jobs["raw_"+name] = `{"raw":true,"prompt":"` + text + `"}`
		jobs["chat_"+name] = `{"prompt":"` + text + `"}`
	}
	jobs["answer"] = `{"messages":[{"role":"user","content":"a"},{"role":"assistant","content":"` +
		strings.Repeat("<|im_end|>", size/10) + `"}]}`
	const turn = `{"role":"user","content":"a"},{"role":"assistant","content":"b"},`
	jobs["turns"] = `{"messages":[` + strings.Repeat(turn, size/len(turn)) + `{"role":"user","content":"a"}]}`
	return jobs
}

// largeJobs adds those whose bulk only the template can tell the tokens of.
func largeJobs(size int) map[string]string {
	repeat := func(unit string) string { return strings.Repeat(unit, size/len(unit)) }
	const user = `{"role":"user","content":"a"}`
	called := func(arguments string) string {
		return `{"messages":[` + user + `,{"role":"assistant","content":"",` +
			`"tool_calls":[{"id":"1","type":"function","function":{"name":"f","arguments":"` +
			arguments + `"}}]},{"role":"tool","tool_call_id":"1","content":"a"}]}`
	}
	jobs := largeTexts(size)
	jobs["instructions"] = `{"messages":[` + user + repeat(`,{"role":"system","content":"a"}`) + `]}`
	jobs["kwargs"] = `{"prompt":"a","chat_template_kwargs":{"a":[` + repeat(`{"a":{"a":0}},`) + `0]}}`
	jobs["enum"] = `{"prompt":"a","tools":[{"type":"function","function":{"name":"f","description":"",` +
		`"parameters":{"type":"object","properties":{"a":{"enum":[` +
		repeat(`"a",`) + `"a"]}}}}}]}`
	jobs["description"] = `{"prompt":"a","tools":[{"type":"function","function":{"name":"f","description":"` +
		repeat(`a \"`) + `"}}]}`
	jobs["nested_arguments"] = called(`{\"a\":[` + repeat(`{\"\":0},`) + `0]}`)
	jobs["arguments"] = called(`{\"a\":\"` + repeat("word ") + `\"}`)
	return jobs
}

func decodeJob(t testing.TB, body string) *client.Job {
	job := &client.Job{Date: "2025-01-31"}
	if err := wire.DecodeJSON([]byte(body), job); err != nil {
		t.Fatal(err)
	}
	return job
}

func TestAPromptFarPastTheContextIsRefusedCheaply(t *testing.T) {
	p := promptsOf(t, testmodel.GGUF(t, "moe", "q8_0"))
	for _, size := range []int{720_000, 2 << 20} {
		for name, body := range largeTexts(size) {
			job := decodeJob(t, body)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := p.encode(job, 256)
			runtime.ReadMemStats(&after)
			if !errors.Is(err, client.ErrContextExceeded) ||
				!strings.Contains(err.Error(), "maximum context length is 256 tokens") {
				t.Errorf("%s: got %v", name, err)
			}
			most := uint64(512 << 10)
			if name == "turns" { // under the race detector, the regexp library's pool loses much of what each message puts back
				most = 8 << 20
			}
			if bytes := after.TotalAlloc - before.TotalAlloc; bytes > most {
				t.Errorf("%d bytes of %s: allocated %d bytes", size, name, bytes)
			}
		}
	}
}

func TestWhatTheTemplateDropsTakesNoContext(t *testing.T) {
	tok := promptsOf(t, testmodel.GGUF(t, "moe", "q8_0")).tokenizer
	long := strings.Repeat("Hm. ", 150_000)
	const turns = `{"messages":[{"role":"user","content":%q},{"role":"assistant","content":%q,"reasoning_content":%q},` +
		`{"role":"user","content":"c"}]}`
	for template, body := range map[string]string{
		"{% for m in messages %}{{ m.content }}{% endfor %}":                       fmt.Sprintf(turns, "a", "b", long),
		"{% for m in messages %}{{ m.content.split('</think>')[-1] }}{% endfor %}": fmt.Sprintf(turns, "a", long+"</think>\n\nb", ""),
		"{% for m in messages %}{{ m.content.split('[/HM]')[-1] }}{% endfor %}":    fmt.Sprintf(turns, "a", long+"[/HM]b", ""),
		"{{ messages[-1].content }}":                                               fmt.Sprintf(turns, long, "b", ""),
	} {
		p := newPrompts(tok, gguf.Metadata{"tokenizer.chat_template": template})
		if got, err := p.encode(decodeJob(t, body), 256); err != nil || len(got.tokens) > 256 {
			t.Errorf("%s: got %v and %v", template, got, err)
		}
	}
}

// peakLive returns the most that the collector found alive while work ran, beyond what was before.
func peakLive(work func()) int64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	live := func() int64 {
		metrics.Read(sample)
		return int64(sample[0].Value.Uint64())
	}
	defer debug.SetGCPercent(debug.SetGCPercent(10))
	runtime.GC()
	before, peak := live(), int64(0)
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	for {
		select {
		case <-done:
			return max(peak, live()-before)
		case <-time.After(100 * time.Microsecond):
			peak = max(peak, live()-before)
		}
	}
}

// The context is so long that nothing stops early.
func TestAPromptTakesNoMoreThanItsFootprint(t *testing.T) {
	p := promptsOf(t, testmodel.GGUF(t, "moe", "q8_0"))
	for name, body := range largeJobs(200_000) {
		job := decodeJob(t, body)
		var err error
		allowed, peak := footprint.Of([]byte(body)), int64(math.MaxInt64)
		for try := 0; try < 10 && peak > allowed; try++ { // a collection that is held up counts garbage as alive
			peak = peakLive(func() { _, err = p.encode(job, 1<<20) })
		}
		if err != nil || peak > allowed {
			t.Errorf("%s: took %d bytes of %d, and got %v", name, peak, allowed, err)
		}
	}
}

func BenchmarkLargePrompts(b *testing.B) {
	p := promptsOf(b, testmodel.GGUF(b, "moe", "q8_0"))
	for _, size := range []int{720_000, 32 << 20} {
		for name, body := range largeJobs(size) {
			b.Run(fmt.Sprint(name, "/", size), func(b *testing.B) {
				job := decodeJob(b, body)
				b.ReportAllocs()
				for b.Loop() {
					if _, err := p.encode(job, 8192); err != nil && !errors.Is(err, client.ErrContextExceeded) {
						b.Fatal(err)
					}
				}
			})
		}
	}
}

func TestALastAssistantMessageIsContinued(t *testing.T) {
	p := promptsOf(t, testmodel.GGUF(t, "moe", "q8_0"))
	p = newPrompts(p.tokenizer, gguf.Metadata{})
	const asked, begun = "<|im_start|>user\nCount.<|im_end|>\n", "<|im_start|>assistant\nOne, two, three, four,"
	for fields, want := range map[string]string{
		``:                                asked + begun,
		`,"continue_final_message":true`:  asked + begun,
		`,"continue_final_message":false`: asked + begun + "<|im_end|>\n<|im_start|>assistant\n",
	} {
		got, err := p.encode(decodeJob(t, `{"messages":[{"role":"user","content":"Count."},
			{"role":"assistant","content":"One, two, three, four,","tool_calls":[]}]`+fields+`}`), 256)
		if err != nil || !slices.Equal(got.tokens, p.tokenizer.Encode(want)) {
			t.Errorf("%s: got %v and %v", fields, got, err)
		}
	}
}

func TestWhatTheTemplateLacksIsNamed(t *testing.T) {
	p := promptsOf(t, testmodel.GGUF(t, "moe", "q8_0"))
	job := decodeJob(t, `{"reasoning_effort":"none","messages":[{"role":"tool","name":"f"},{"role":"user","name":"Ann"}]}`)
	for template, want := range map[string]string{
		"{{ messages }}": "",
		"<|channel|><|message|>": "reasoning_effort: the model has no level none, so it uses low|" +
			"messages[1].name: the model's chat template shows no names; put them in the content",
	} {
		warnings := newPrompts(p.tokenizer, gguf.Metadata{"tokenizer.chat_template": template}).warnings(job)
		if got := strings.Join(warnings, "|"); got != want {
			t.Errorf("%s: got %q", template, got)
		}
	}
}

func TestTooManyStepsExceedTheContext(t *testing.T) {
	p := promptsOf(t, testmodel.GGUF(t, "moe", "q8_0"))
	p = newPrompts(p.tokenizer, gguf.Metadata{"tokenizer.chat_template": "{% for m in messages %}{% for n in messages %}{% endfor %}{% endfor %}a"})
	job := decodeJob(t, `{"messages":[`+strings.Repeat(`{"role":"user"},`, 1000)+`{"role":"user"}]}`)
	if _, err := p.encode(job, 256); !errors.Is(err, client.ErrContextExceeded) {
		t.Errorf("got %v", err)
	}
}
