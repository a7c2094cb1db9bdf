// Command schemas measures how much of JSON Schema the grammars enforce with strict, on outside sets of schemas.
//
// Each argument is a folder of JSON files, and gets one row. A file is a schema (JSONSchemaBench), a schema with
// instances (MaskBench), or a list of those (the JSON Schema Test Suite).
package main

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/constrain"
	"github.com/sluice/sluice/internal/wire/footprint"
)

type group struct {
	Description string
	Schema      json.RawMessage
	Tests       []struct {
		Data  json.RawMessage
		Valid bool
	}
}

// tally counts schemas, and the instances of those that are taken.
type tally struct {
	schemas, taken, passed  int
	valid, validForbidden   int
	invalid, invalidAllowed int
	validOfRefused          int
	slowest                 time.Duration
}

func main() {
	every := flag.Int("every", 1, "take only every `n`th file")
	verbose := flag.Bool("v", false, "print each schema that is refused, and each instance that is judged wrongly")
	flag.Parse()
	log.SetFlags(0)
	detail := func(string, ...any) {}
	if *verbose {
		detail = log.Printf
	}
	fmt.Println("| Set | Schemas | Taken | Passed | Valid instances | forbidden | Invalid instances | allowed | Valid, of refused schemas | Slowest |")
	for _, folder := range flag.Args() {
		t, err := measure(folder, max(*every, 1), detail)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("| %s | %d | %d (%.1f%%) | %d | %d | %d | %d | %d | %d | %v |\n", folder, t.schemas, t.taken,
			100*float64(t.taken)/float64(t.schemas), t.passed, t.valid, t.validForbidden, t.invalid, t.invalidAllowed,
			t.validOfRefused, t.slowest.Round(time.Millisecond))
	}
}

func measure(folder string, every int, detail func(string, ...any)) (t tally, err error) {
	files, _ := filepath.Glob(filepath.Join(folder, "*.json"))
	if len(files) == 0 {
		return t, fmt.Errorf("%s has no JSON files", folder)
	}
	for i := 0; i < len(files); i += every {
		groups, err := readGroups(files[i])
		if err != nil {
			return t, fmt.Errorf("%s: %w", files[i], err)
		}
		for _, g := range groups {
			t.add(g, func(format string, args ...any) {
				detail("%s\t%s\t%s", filepath.Base(files[i]), g.Description, fmt.Sprintf(format, args...))
			})
		}
	}
	return t, nil
}

func readGroups(file string) (groups []group, err error) {
	source, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	if json.Unmarshal(source, &groups) != nil {
		var g group
		if json.Unmarshal(source, &g) != nil || g.Schema == nil || !strings.HasPrefix(g.Description, "sample") && g.Tests == nil {
			g = group{Schema: source}
		}
		groups = []group{g}
	}
	for i, g := range groups {
		var schema bytes.Buffer
		if err := json.Compact(&schema, g.Schema); err != nil {
			return nil, err
		}
		groups[i].Schema = withDraft(schema.Bytes(), filepath.Base(filepath.Dir(file)))
	}
	return groups, nil
}

// withDraft names the draft in a schema of the Test Suite, whose older folders leave that to the reader.
func withDraft(schema []byte, folder string) []byte {
	draft, isDraft := strings.CutPrefix(folder, "draft")
	if !isDraft || len(draft) != 1 || !bytes.HasPrefix(schema, []byte(`{"`)) {
		return schema
	}
	return fmt.Appendf(nil, `{"$schema":"http://json-schema.org/draft-0%s/schema#",%s`, draft, schema[1:])
}

func (t *tally) add(g group, detail func(string, ...any)) {
	// The grammar has the same limit as in a job with this response_format.
	job := &client.Job{ResponseFormat: &client.ResponseFormat{
		Type: client.FormatJSONSchema, JSONSchema: &client.JSONSchema{Schema: g.Schema, Strict: true},
	}}
	since := time.Now()
	b := constrain.NewBuilder(footprint.GrammarStates(job))
	grammar, err := b.Grammar(b.Schema("schema", g.Schema, constrain.End))
	t.schemas, t.slowest = t.schemas+1, max(t.slowest, time.Since(since))
	if err != nil {
		detail("refused\t%v", err)
		for _, test := range g.Tests {
			if test.Valid {
				t.validOfRefused++
			}
		}
		return
	}
	t.taken++
	wrong := t.validForbidden + t.invalidAllowed
	for _, test := range g.Tests {
		text := appendAsPython(nil, json.NewDecoder(bytes.NewReader(test.Data)))
		length, isAllowed := follow(grammar, text)
		switch {
		case test.Valid && !isAllowed:
			t.validForbidden++
			detail("forbidden\t%s", text[max(0, length-100):min(len(text), length+chunkBytes)])
		case !test.Valid && isAllowed:
			t.invalidAllowed++
			detail("allowed\t%.300s", text)
		}
		if test.Valid {
			t.valid++
		} else {
			t.invalid++
		}
	}
	if wrong == t.validForbidden+t.invalidAllowed {
		t.passed++
	}
}

const chunkBytes = 16

// follow feeds text to a matcher in tokens of chunkBytes, and returns how many bytes it took and whether it may end there.
func follow(grammar *constrain.Grammar, text []byte) (length int, isAllowed bool) {
	const endToken = 0
	tokens := []string{endToken: ""}
	for chunk := range slices.Chunk(text, chunkBytes) {
		tokens = append(tokens, string(chunk))
	}
	m := constrain.NewMatcher(grammar, constrain.NewVocabulary(tokens, []int32{endToken}))
	for token := 1; token < len(tokens); token++ {
		if m.Accept(int32(token)) != nil {
			return length, false
		}
		length += len(tokens[token])
	}
	allowed, err := m.Allowed()
	return length, err == nil && allowed[0]&(1<<endToken) != 0
}

// appendAsPython appends the next value as json.dumps(value, ensure_ascii=False) writes it, which is what MaskBench
// feeds to other engines. Members keep their order, and numbers their spelling.
func appendAsPython(text []byte, decoder *json.Decoder) []byte {
	decoder.UseNumber()
	token, _ := decoder.Token() // the file was valid JSON
	switch token := token.(type) {
	case nil:
		return append(text, "null"...)
	case string:
		return append(text, strings.NewReplacer(`\\`, `\\`, `\u2028`, "\u2028", `\u2029`, "\u2029").Replace(constrain.Quote(token))...)
	case json.Delim:
		text = append(text, byte(token))
		for i := 0; decoder.More(); i++ {
			if token == '{' && i%2 == 1 {
				text = append(text, ": "...)
			} else if i > 0 {
				text = append(text, ", "...)
			}
			text = appendAsPython(text, decoder)
		}
		closing, _ := decoder.Token()
		return fmt.Append(text, closing)
	}
	return fmt.Append(text, token)
}
