package chat

import (
	"regexp"

	"github.com/ardanlabs/jinja"
)

// For each message, the templates of Gemma 4, gpt-oss, DeepSeek V3.2 and GLM-5.3 loop over all earlier or all later ones, which takes
// quadratic time. These patterns match those loops together with the code that shows which of their turns can have an effect.
// The first two capture the text before the sequence, the arguments for a shorter one, and the text after it.
var (
	// Gemma 4's loops do nothing after the first message that is no result.
	scanToNonResult = regexp.MustCompile(`(for [jk] in )range\((loop\.index0 [-+] 1, (?:-1, -1|loop_messages \| length))\)` +
		`( -%\}\s*\{%- if (?:` +
		`not \w+\.found -%\}\s*\{%- if loop_messages\[j\]\['role'\] != 'tool' -%\}\s*\{%- set [^%]*%\}\s*\{%- set \w+\.found = true|` +
		`\w+\.stopped -%\}\s*\{%- elif loop_messages\[k\]\['role'\] != 'tool' -%\}\s*\{%- set \w+\.stopped = true))`)
	// gpt-oss's loop only asks whether an answer follows.
	scanForAnswer = regexp.MustCompile(`(for future_message in )loop_messages\[(loop\.index):\]` +
		`( %\}\s*\{%- if future_message\.role == 'assistant' and "tool_calls" not in future_message %\}` +
		`\s*\{%- set future_final_message\.found = true %\}\s*\{%- endif %\}\s*\{%- endfor)`)
	// DeepSeek V3.2's loop finds the message whose calls a result answers. No other message stands between the two.
	scanForCaller = regexp.MustCompile(`for prev_msg in messages -%\}\s*\{%- if prev_msg\['role'\] == 'assistant' and ` +
		`prev_msg\['tool_calls'\] and loop\.index0 < outer_index -%\}\s*\{%- set assistant_idx\.value = loop\.index0`)
	// GLM-5.3's loop breaks off at the first message that is no result, but its range is made in full.
	scanOfResults = regexp.MustCompile(`(for j in )range\(block_start, messages\|length\)( -%\}\s*` +
		`\{%- if messages\[j\]\.role == 'tool' -%\}\s*\{%- set [^%]*%\}\s*\{%- else -%\}\s*\{%- break)`)
)

// shortenScans makes those loops skip the turns that have no effect.
func shortenScans(source string) string {
	source = scanToNonResult.ReplaceAllString(source, "${1}"+ownFilterPrefix+"scan(loop_messages, $2)$3")
	source = scanForCaller.ReplaceAllLiteralString(source, "for j in "+ownFilterPrefix+"scan(messages, outer_index - 1, -1, -1) -%}"+
		"{%- if messages[j]['tool_calls'] -%}{%- set assistant_idx.value = j")
	source = scanOfResults.ReplaceAllString(source, "${1}"+ownFilterPrefix+"scan(messages, block_start)$2")
	return scanForAnswer.ReplaceAllString(source, "${1}"+ownFilterPrefix+"answer(loop_messages, $2)$3")
}

// scan is range(start, stop, step) over the indexes of messages, as far as the first that is no result.
func scan(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	messages, step := items(args[0]), 1
	if len(args) == 4 {
		step = -1
	}
	var indexes []jinja.Value
	for i := int(args[1].AsInt()); 0 <= i && i < len(messages); i += step {
		indexes = append(indexes, jinja.NewInt(int64(i)))
		if !isResult(messages[i]) {
			break
		}
	}
	return jinja.NewList(indexes), nil
}

// newAnswerFinder returns a function that is messages[start:], less all but the last answer. It searches a list only once.
func newAnswerFinder() function {
	var searched *jinja.List
	last := -1
	return func(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		if messages := args[0].AsList(); messages != searched {
			searched, last = messages, -1
			for i, message := range messages.Items {
				if roleOf(message) == "assistant" && field(message, "tool_calls").IsUndefined() {
					last = i
				}
			}
		}
		if int64(last) < args[1].AsInt() {
			return jinja.NewList(nil), nil
		}
		return jinja.NewList([]jinja.Value{searched.Items[last]}), nil
	}
}
