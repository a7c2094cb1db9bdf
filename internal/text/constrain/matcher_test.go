package constrain

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// words returns distinct random words.
func words(count int) (words []string) {
	random, seen := rand.New(rand.NewPCG(1, 0)), map[string]bool{}
	for len(words) < count {
		var word []byte
		for range 2 + random.IntN(6) {
			word = append(word, "etaoinshrdlucmfwypvbgk"[min(random.IntN(22), random.IntN(22))])
		}
		if !seen[string(word)] {
			words, seen[string(word)] = append(words, string(word)), true
		}
	}
	return words
}

// wordVocabulary adds words and indents to testVocabulary.
func wordVocabulary(count int) *Vocabulary {
	texts := append(testVocabulary().texts, words(count)...)
	for indent := range 30 {
		texts = append(texts, "\n"+strings.Repeat(" ", indent+1))
	}
	return NewVocabulary(texts, []int32{endToken})
}

// eachWord joins count copies of item with commas, each with another word for its @.
func eachWord(count int, item string) string {
	items := words(count)
	for i, word := range items {
		items[i] = strings.ReplaceAll(item, "@", word)
	}
	return strings.Join(items, ",")
}

func mustCompile(t *testing.T, source string) *Grammar {
	t.Helper()
	b := NewBuilder(5 << 16)
	grammar, err := b.Grammar(b.Schema("schema", []byte(source), End))
	if err != nil {
		t.Fatal(err)
	}
	return grammar
}

func accept(m *Matcher, text string) error {
	for _, c := range []byte(text) {
		if err := m.Accept(int32(c)); err != nil {
			return err
		}
	}
	_, err := m.Allowed()
	return err
}

// costlyAnswers are schemas, each with the start of an answer that leaves it many readings.
func costlyAnswers(scale int) map[string][2]string {
	const operation = `{"required":["left"],"properties":{"left":{"$ref":"#"},"@":{}}}`
	chain := `"0":{"type":"null"}`
	for i := 1; i <= 6*scale; i++ {
		chain += fmt.Sprintf(`,"%d":{"anyOf":[{"$ref":"#/$defs/%d"},{"$ref":"#/$defs/%[2]d"}]}`, i/2+1, i/2)
	}
	return map[string][2]string{
		"enum":                {`{"items":{"enum":[` + eachWord(450*scale, `"the @"`) + `]}}`, `["the `},
		"labelled constants":  {`{"anyOf":[` + eachWord(450*scale, `{"const":"@"}`) + `]}`, `"`},
		"optional properties": {`{"properties":{` + eachWord(900*scale, `"@":{}`) + `}}`, `{ "`},
		"like objects":        {`{"anyOf":[` + eachWord(100*scale, `{"properties":{"a":{"type":"string"},"@":{}}}`) + `]}`, `{"a": "x`},
		"nested choices":      {`{"anyOf":[` + eachWord(5, operation) + `,{"type":"null"}]}`, strings.Repeat(`{"left": `, 20*scale)},
		"nested arrays":       {`{}`, strings.Repeat("[", 100*scale)},
		"diamonds":            {`{"$defs":{` + chain + `},"$ref":"#/$defs/` + strconv.Itoa(3*scale) + `"}`, ``},
		"long constant":       {`{"const":"` + strings.Repeat("ab", 6000*scale) + `"}`, `"abab`},
		"counts": {`{"minItems":` + strconv.Itoa(1e8*scale) + `,"items":{"maxLength":` + strconv.Itoa(1e8*scale) + `}}`,
			`[1,"a`},
		"loose pattern": {`{"pattern":"^(\\w+ ?){1,` + strconv.Itoa(20*scale) + `}$"}`, `"` + strings.Repeat("a", 20*scale)},
	}
}

func TestWorkAndMemoryGrowNoFasterThanTheSchemaAndTheAnswer(t *testing.T) {
	vocabulary := wordVocabulary(5000)
	type cost struct{ work, placeBytes int }
	before := map[string]cost{}
	for _, scale := range []int{1, 10} {
		for name, c := range costlyAnswers(scale) {
			m := NewMatcher(mustCompile(t, c[0]), vocabulary)
			if err := accept(m, c[1]); err != nil {
				t.Fatalf("%s at scale %d: %v", name, scale, err)
			}
			a := newAutomaton(m.grammar, slowLimits())
			vocabulary.walk(a, m.snapshot)
			now := cost{a.work, cap(m.snapshot)}
			if scale == 10 && (now.work > 15*before[name].work || now.placeBytes > 15*before[name].placeBytes) {
				t.Errorf("%s takes %+v, and %+v at ten times the size", name, before[name], now)
			}
			before[name] = now
		}
	}
}

func liveBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestAnAutomatonTakesNoMoreThanItCounts(t *testing.T) {
	vocabulary := wordVocabulary(5000)
	for name, c := range costlyAnswers(10) {
		m := NewMatcher(mustCompile(t, c[0]), vocabulary)
		if err := accept(m, c[1]); err != nil {
			t.Fatal(name, err)
		}
		const slackBytes = 16 << 10
		for _, limits := range []limits{quickLimits(), slowLimits()} {
			a := newAutomaton(m.grammar, limits)
			vocabulary.walk(a, m.snapshot)
			withIt := liveBytes()
			runtime.KeepAlive(a)
			if took := withIt - liveBytes(); took > limits.maxBytes+slackBytes {
				t.Errorf("%s took %d bytes, and the limit is %d", name, took, limits.maxBytes)
			}
		}
	}
}

func TestALongAnswerLeavesOnlyTheCachedMasks(t *testing.T) {
	vocabulary := wordVocabulary(2000)
	m := NewMatcher(mustCompile(t, `{"type":"string","maxLength":9999}`), vocabulary)
	before := liveBytes()
	for _, text := range append([]string{`"`}, slices.Repeat([]string{"a"}, 3*cachedMasks)...) {
		if err := accept(m, text); err != nil {
			t.Fatal(err)
		}
	}
	const entryBytes = 400
	if held := liveBytes() - before; held > MatcherBytes+cachedMasks*(entryBytes+len(vocabulary.texts)/8) {
		t.Errorf("%d bytes are held", held)
	}
	runtime.KeepAlive(m)
}

func TestAMaskIsRightAfterTheAutomatonHasForgottenStates(t *testing.T) {
	vocabulary, values := wordVocabulary(20_000), words(9000)
	m := NewMatcher(mustCompile(t, `{"enum":["`+strings.Join(values, `","`)+`"]}`), vocabulary)
	if err := accept(m, `"`); err != nil {
		t.Fatal(err)
	}
	unflushed := newAutomaton(m.grammar, limits{maxWork: 1 << 30, maxBytes: 7 << 20, flushBytes: 7 << 20})
	vocabulary.walk(unflushed, m.snapshot)
	if unflushed.sizeBytes <= slowLimits().flushBytes {
		t.Fatalf("%d bytes of states need no flush", unflushed.sizeBytes)
	}
	starts := map[string]bool{}
	for _, value := range values {
		for length := range len(value) {
			starts[value[:length+1]] = true
		}
	}
	allowed, _ := m.Allowed()
	for token, text := range vocabulary.texts {
		if has(allowed, token) != starts[text] {
			t.Fatalf("%q is allowed: %v", text, !starts[text])
		}
	}
}

func TestOnlySlowWorkWaitsForOtherMatchers(t *testing.T) {
	vocabulary := wordVocabulary(5000)
	c := costlyAnswers(10)["optional properties"]
	small, large := NewMatcher(mustCompile(t, `{}`), vocabulary), NewMatcher(mustCompile(t, c[0]), vocabulary)
	vocabulary.slowWork.TryAcquire(1)
	if small.IsReady() || vocabulary.masks.Len() > 0 {
		t.Error("a mask was made without Prepare")
	}
	if err := accept(small, `{"a`); err != nil || !small.IsReady() {
		t.Errorf("a small schema's mask is not ready: %v", err)
	}
	ended, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond) // it can end in no other way
	defer cancel()
	if large.Accept('{') != nil || large.Accept(int32(slices.Index(vocabulary.texts, `"`))) != nil || large.IsReady() ||
		large.Prepare(ended) == nil {
		t.Error("a large schema's mask was made out of turn")
	}
	vocabulary.slowWork.Release(1)
	err := large.Prepare(t.Context())
	vocabulary.masks.Purge()
	if err != nil || !large.IsReady() {
		t.Errorf("a prepared mask is not ready: %v", err)
	}
	if err := errors.Join(accept(large, words(1)[0]+`":1}`), large.Accept(endToken)); err != nil {
		t.Error(err)
	}
}

func TestAnAnswerBeyondTheLimitsEndsWithAnError(t *testing.T) {
	m := NewMatcher(mustCompile(t, `{}`), NewVocabulary([]string{strings.Repeat("[", 100)}, nil))
	var err error
	depth := 0
	for ; err == nil && depth < 1e5; depth += 100 {
		err = m.Accept(0)
	}
	if !errors.Is(err, errAmbiguous) || depth < 2000 || cap(m.snapshot) > maxSnapshotBytes {
		t.Errorf("at a depth of %d, with %d bytes held: %v", depth, cap(m.snapshot), err)
	}
	m = NewMatcher(mustCompile(t, `{"anyOf":[`+eachWord(1000, `{"pattern":"@.{9}"}`)+`]}`), wordVocabulary(20_000))
	if err := accept(m, `"`); !errors.Is(err, errAmbiguous) || !m.IsReady() {
		t.Errorf("got %v", err)
	}
}
