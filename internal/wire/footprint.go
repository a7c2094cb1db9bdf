package wire

// What a job may take in memory, by its size and shape. Jobs are admitted by these figures, so parsing, rendering,
// tokenizing and grammars must keep within them.
const (
	// bytesPerByte covers the copies of a job in three stages, or those that rendering and tokenizing make.
	bytesPerByte = 10
	// bytesPerValue covers a JSON value as a message, or as a template sees it.
	bytesPerValue = 300

	grammarBaseBytes, grammarBytesPerByte = 256 << 10, 40
)

// Footprint is the most memory that it takes to parse a job or a request in JSON, or to run it, grammar and answer
// aside. It takes no memory itself, so it can come before any parsing.
func Footprint(body []byte) int64 {
	return bytesPerByte*int64(len(body)) + bytesPerValue*int64(countValues(body))
}

// countValues counts the values in JSON, but for the numbers under the top key "prompt", which are token ids.
func countValues(body []byte) (values int) {
	depth, inPrompt := 0, false
	for i := 0; i < len(body); i++ {
		switch body[i] {
		case '"':
			start := i + 1
			for i = start; i < len(body) && body[i] != '"'; i++ {
				if body[i] == '\\' {
					i++
				}
			}
			if depth == 1 {
				inPrompt = string(body[start:min(i, len(body))]) == "prompt"
			} else if inPrompt {
				values++
			}
		case '{', '[':
			depth++
			values++
		case '}', ']':
			depth--
		case ',':
			if !inPrompt {
				values++
			}
		}
	}
	return values
}

// GrammarBytes is the most memory that a valid job's grammar takes. The choices of a request share it.
func (j *Job) GrammarBytes() int64 {
	if j.Schema() == nil && j.ToolMode() == ToolsNone {
		return 0
	}
	return grammarBaseBytes + grammarBytesPerByte*int64(len(j.Schema())+len(j.Tools))
}

// MatcherBytes is the most memory that one answer's place in its grammar takes.
func (j *Job) MatcherBytes() int64 {
	if j.GrammarBytes() == 0 {
		return 0
	}
	return 32 << 10
}
