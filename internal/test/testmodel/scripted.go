package testmodel

import (
	"encoding/binary"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/internal/text/callform/formtest"
)

// Script is what a scripted model says. It says the same at any temperature.
//
//   - Offered tools, it writes Reasoning and calls Tool.
//   - Given a tool's result that contains Result, or offered no tools, it writes Reasoning and Answer.
//   - Given only other results, it writes [WrongResult].
type Script struct {
	Reasoning       string // may be empty
	Tool, Arguments string // a function's name, and a JSON object
	Result, Answer  string
	// Family, if set, names the one of formtest's in whose form the call is written. Its markers are then special tokens.
	Family string
}

// WrongResult ends a conversation in which the tool did not do what the script expects.
const WrongResult = "That is not the result that I expected."

// ScriptedContext is a scripted model's context, in tokens.
const ScriptedContext = 131072

// Scripted returns the GGUF file of a llama model that follows a script, in Qwen3's syntax.
//
// Its layer adds nothing, so each token depends only on the one before. The template ends the prompt with a cue, and the
// weights lead from the cue through tokens that each spell a piece of the answer. All else is real: the prompt is
// rendered, tokenized and cached, and the answer is sampled and parsed.
func Scripted(t testing.TB, s Script) (path string) {
	t.Helper()
	var family formtest.Family
	m := newChainModel()
	template := strings.Replace(scriptedTemplate, "RESULT", strconv.Quote(s.Result), 1)
	call := fmt.Sprintf("<tool_call>\n{\"name\": %q, \"arguments\": %s}\n</tool_call>", s.Tool, s.Arguments)
	if s.Family != "" {
		family = formtest.Named(s.Family)
		template, call, m.markers = template+"{# "+family.Template+" #}", family.Write(s.Tool, s.Arguments), family.Tokens
	}
	thought := ""
	if s.Reasoning != "" {
		thought = family.Think(s.Reasoning)
	}
	m.addAnswer("<|call|>", thought+call)
	m.addAnswer("<|answer|>", thought+family.Say(s.Answer))
	m.addAnswer("<|wrong|>", family.Say(WrongResult))
	path = filepath.Join(t.TempDir(), "scripted.gguf")
	must(t, m.write(path, template))
	return path
}

const scriptedTemplate = `
{%- set state = namespace(cue='<|call|>' if tools else '<|answer|>', found=false) %}
{%- if tools %}
	{{- '<|im_start|>system\nYou may call these tools:\n' }}
	{%- for tool in tools %}{{ tool | tojson }}{{ '\n' }}{% endfor %}
	{{- '<|im_end|>\n' }}
{%- endif %}
{%- for message in messages %}
	{{- '<|im_start|>' + message.role + '\n' }}
	{%- if message.reasoning_content %}{{ '<think>\n' + message.reasoning_content + '\n</think>\n\n' }}{% endif %}
	{{- message.content or '' }}
	{%- for call in message.tool_calls or [] %}
		{{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
		{{- call.function.arguments | tojson }}{{ '}\n</tool_call>' }}
	{%- endfor %}
	{{- '<|im_end|>\n' }}
	{%- if message.role == 'tool' %}
		{%- set state.found = state.found or RESULT in message.content %}
		{%- set state.cue = '<|answer|>' if state.found else '<|wrong|>' %}
	{%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' + state.cue }}{% endif %}`

// chainModel is a byte-level BPE vocabulary in which some tokens have a fixed successor. The others end the answer.
type chainModel struct {
	tokens, merges []string
	kinds          []int32
	links          []link
	markers        []string // which an answer has as special tokens
}

type link struct{ from, to int }

// llama.cpp's kinds of token.
const normalToken, controlToken int32 = 1, 3

const endToken = 1

// newChainModel merges letters in twos and threes, which halves the tokens of an agent's prompt.
func newChainModel() *chainModel {
	m := &chainModel{}
	m.add("<|im_start|>", controlToken)
	m.add("<|im_end|>", controlToken)
	for b := range 256 {
		m.add(spell([]byte{byte(b)}), normalToken)
	}
	letters := strings.Split("abcdefghijklmnopqrstuvwxyz", "")
	stems := append([]string{spell([]byte(" "))}, letters...)
	for range 2 {
		first := len(m.tokens)
		for _, stem := range stems {
			for _, letter := range letters {
				m.merges = append(m.merges, stem+" "+letter)
				m.add(stem+letter, normalToken)
			}
		}
		stems = slices.Clone(m.tokens[first:])
	}
	return m
}

func (m *chainModel) add(spelling string, kind int32) (id int) {
	m.tokens, m.kinds = append(m.tokens, spelling), append(m.kinds, kind)
	return len(m.tokens) - 1
}

// addAnswer adds a cue, and a token for each piece of the text that follows it.
func (m *chainModel) addAnswer(cue, text string) {
	const pieceBytes = 8
	last := m.add(cue, controlToken)
	follow := func(spelling string, kind int32) {
		next := m.add(spelling, kind)
		m.links = append(m.links, link{last, next})
		last = next
	}
	for text != "" {
		plain, marker := text, ""
		for _, candidate := range m.markers {
			if before, _, found := strings.Cut(text, candidate); found && len(before) < len(plain) {
				plain, marker = before, candidate
			}
		}
		for piece := range slices.Chunk([]byte(plain), pieceBytes) {
			follow(spell(piece), normalToken)
		}
		if marker != "" {
			follow(marker, controlToken)
		}
		text = text[len(plain)+len(marker):]
	}
}

// spell writes bytes as GPT-2 does, which has characters from U+0100 on for those that are not printable.
func spell(text []byte) string {
	var characters []rune
	for _, b := range text {
		switch c := rune(b); {
		case c <= ' ':
			characters = append(characters, 0x100+c)
		case 0x7f <= c && c <= 0xa0:
			characters = append(characters, 0x121+c-0x7f)
		case c == 0xad:
			characters = append(characters, 0x143)
		default:
			characters = append(characters, c)
		}
	}
	return string(characters)
}

// write gives each link a dimension, which its first token's embedding sets and its second token's logit reads.
// Dimension 0 leads from all other tokens to the end.
func (m *chainModel) write(path, template string) error {
	const width, certainty = 32, 16 // the width of the head and of the feed-forward network; a logit before the norm's gain
	hidden, vocab := round.Up(len(m.links)+1, width), len(m.tokens)
	embeddings, output := make([]float32, vocab*hidden), make([]float32, vocab*hidden)
	for token := range vocab {
		embeddings[token*hidden] = 1
	}
	output[endToken*hidden] = certainty
	for i, l := range m.links {
		embeddings[l.from*hidden], embeddings[l.from*hidden+i+1] = 0, 1
		output[l.to*hidden+i+1] = certainty
	}

	header := &gguf.Header{Metadata: gguf.Metadata{
		"general.architecture": "llama", "general.name": "scripted",
		"llama.block_count": uint32(1), "llama.context_length": uint32(ScriptedContext),
		"llama.embedding_length": uint32(hidden), "llama.feed_forward_length": uint32(width),
		"llama.attention.head_count": uint32(1), "llama.attention.head_count_kv": uint32(1),
		"llama.attention.key_length": uint32(width), "llama.attention.value_length": uint32(width),
		"llama.rope.dimension_count": uint32(width), "llama.attention.layer_norm_rms_epsilon": float32(1e-6),

		"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "gpt-2", "tokenizer.ggml.merges": m.merges,
		"tokenizer.ggml.tokens": m.tokens, "tokenizer.ggml.token_type": m.kinds,
		"tokenizer.ggml.bos_token_id": uint32(0), "tokenizer.ggml.eos_token_id": uint32(endToken),
		"tokenizer.ggml.add_bos_token": false, "tokenizer.chat_template": template,
	}}
	var values []float32
	add := func(name string, data []float32, shape ...int) {
		header.Tensors = append(header.Tensors, gguf.Tensor{Name: name + ".weight", Shape: shape})
		values = append(values, data...)
	}
	add("token_embd", embeddings, hidden, vocab)
	add("output", output, hidden, vocab)
	for _, name := range []string{"output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"} {
		add(name, slices.Repeat([]float32{1}, hidden), hidden)
	}
	zeros := make([]float32, hidden*width)
	for _, name := range []string{"attn_q", "attn_k", "attn_v", "ffn_gate", "ffn_up"} {
		add("blk.0."+name, zeros, hidden, width)
	}
	for _, name := range []string{"attn_output", "ffn_down"} {
		add("blk.0."+name, zeros, width, hidden)
	}
	return gguf.WriteFile(path, header, func(out *gguf.Writer) error { return binary.Write(out, binary.LittleEndian, values) })
}
