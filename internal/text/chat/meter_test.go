package chat

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/text/tokenizer"
)

func TestATemplateCannotExplode(t *testing.T) {
	load := loader(testmodel.GGUF(t, "moe", "bf16"))
	const (
		tooBig, tooSlow = "bytes, which is the limit", "steps, which is the limit"
		ns              = "{% set ns = namespace(x='ab', l=[1]) %}"
	)
	for source, want := range map[string]string{
		"{{ 'a' * n }}": tooBig,
		"{% if 'a' * 1000 * 1000 * (1000 * 9) %}{% endif %}":                                                             tooBig,
		"{% for i in range(n) %}{% endfor %}":                                                                            tooBig,
		ns + "{% for i in range(n and 99) %}{% set ns.x = ns.x ~ ns.x %}{% endfor %}":                                    tooBig,
		ns + "{% for i in range(n and 99) %}{% set ns.l = ns.l + ns.l %}{% endfor %}":                                    tooBig,
		ns + "{% for i in range(n and 99) %}{% set ns.l = [ns.l, ns.l, 'a' * 999] %}{% endfor %}{{ ns.l }}":              tooBig,
		"{% for i in range(n and 99999) %}" + strings.Repeat("text ", 99) + "{% endfor %}":                               tooBig,
		"{% macro f(x) %}{{ f(x ~ x) if n }}{% endmacro %}{{ f('a') }}":                                                  tooBig,
		"{% set l = range(n and 99999) %}{% for i in l %}{% for j in l %}{% endfor %}{% endfor %}":                       tooSlow,
		"{% set l = range(n and 99999) %}{% for i in l %}{% for j in l if false %}{% endfor %}{% endfor %}":              tooSlow,
		"{% set l = range(n and 99999) %}{% for i in l %}{% if l[1:] %}{% endif %}{% endfor %}":                          tooSlow,
		"{% set l = range(n and 99999) %}{% for i in l %}{% if l | reverse %}{% endif %}{% endfor %}":                    tooSlow,
		"{% macro f(d) %}{% if d %}{{ f(d - 1) ~ f(d - 1) }}{% endif %}{% endmacro %}{{ f(60 if n is defined else 0) }}": tooSlow,
	} {
		c := Conversation{Kwargs: []byte(`{"n":100000000000}`)}
		if want == tooSlow {
			c.MaxTokens = 1000
		}
		if _, err := must(load(source)).Encode(c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.120s: got %v", source, err)
		}
	}
}

// The values are those of Python's jinja2.
func TestTheMeterChangesNoValue(t *testing.T) {
	load := loader(testmodel.GGUF(t, "moe", "bf16"))
	for source, want := range map[string]string{
		"{{ 'ab' * 2 * 2 ~ 'c' }} {{ 1 + 2 * 3 * -4 }} {{ 7 // 2 * [1, 2] | length }} {{ (2 * (3 * 4)) * {'a': 2}['a'] }}": "ababababc -23 6 48",
		"{{ 'x' * 2 if 2 * 2 > 3 else '' }} {{ [2 * 1.5, ' a '[1:].strip()[0]] }} {{ 2 ** 2 * 3 == 12 }}":                  "xx [3.0, 'a'] True",
		"{{ range(3) | list }} {{ range(5, 0, -2) | list }} {{ range(2, 2) | list }} {{ range(-1) | list }}":               "[0, 1, 2] [5, 3, 1] [] []",
		"{% set a = 1 if false else 2 %}{% for i in [1, 2] + [3] if i != a %}{{ loop.index }}{{ i }}{% endfor %}":          "1123",
	} {
		if got, err := must(load(source)).render(Conversation{}); got != want {
			t.Errorf("%s: got %q and %v, want %q", source, got, err, want)
		}
	}
}

func TestRenderingStopsAtTheLimitOfTokens(t *testing.T) {
	const source = "{% for i in range(n) %}Some words. {% endfor %}{{ n and raise_exception('the end') }}"
	template := must(loader(testmodel.GGUF(t, "moe", "bf16"))(source))
	_, err := template.Encode(Conversation{Kwargs: []byte(`{"n":99999}`), MaxTokens: 100})
	if !errors.Is(err, tokenizer.ErrTooLong) {
		t.Errorf("got %v", err)
	}
}

// Each template calls for one of the rewrites that join messages.
func TestJoiningMessagesCopiesEachAFewTimes(t *testing.T) {
	load := loader(testmodel.GGUF(t, "moe", "bf16"))
	const count = 4000
	for role, source := range map[string]string{
		"system": `{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}`,
		"user": `{% for m in messages %}{{ m.content if m.role == ['user', 'assistant'][loop.index0 % 2] else ` +
			`raise_exception('') }}{% endfor %}`,
		"tool": `{% for m in messages %}{{ m.content if m.role != 'tool' }}{% endfor %}`,
	} {
		template := must(load(source))
		messages := []byte(`[{"role":"user","content":"a"}` +
			strings.Repeat(fmt.Sprintf(`,{"role":%q,"content":"%0100d"}`, role, 1), count) + "]")
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		prompt := must(template.render(Conversation{Messages: messages, Adapt: true}))
		runtime.ReadMemStats(&after)
		if bytes := int(after.TotalAlloc - before.TotalAlloc); bytes > 40*len(messages) || strings.Count(prompt, "01") != count {
			t.Errorf("%s: allocated %d bytes for %d, and showed %d messages", role, bytes, len(messages), strings.Count(prompt, "01"))
		}
	}
}
