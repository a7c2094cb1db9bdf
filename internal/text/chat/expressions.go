package chat

import (
	"fmt"
	"slices"
	"strings"
)

// rewriteSubscripts turns x[key] into a call of our item. The library takes any key of a string or a list for 0, so it
// would give Gemma 4 a title's first letter as a parameter's description. A slice copies, so it is metered. It also turns
// x.split(separator, most) into a call of our split, since the library ignores the second argument.
func rewriteSubscripts(tokens []string) []string {
	type bracket struct {
		at, operand int // indexes into out: of the bracket, and of the start of its operand
		isSubscript bool
		isSlice     bool
		hasComma    bool
	}
	var open []bracket
	var out []string
	operand := -1 // the start of the operand that ends here, if one does
	for _, token := range tokens {
		switch {
		case token == "(" || token == "[" || token == "{":
			b := bracket{at: len(out), operand: operand, isSubscript: token == "[" && operand >= 0}
			if operand < 0 {
				b.operand = b.at
			}
			open, operand = append(open, b), -1
		case len(open) > 0 && (token == ")" || token == "]" || token == "}"):
			b := open[len(open)-1]
			open, operand = open[:len(open)-1], b.operand
			if b.isSlice {
				token += measured + "()"
			} else if b.isSubscript && token == "]" {
				out[operand], out[b.at], token = " "+ownFilterPrefix+"item("+out[operand], ", ", ")"
			} else if b.hasComma && operand < b.at-1 && out[b.at-1] == ".split" {
				out[operand], out[b.at-1], out[b.at] = " "+ownFilterPrefix+"split("+out[operand], "", ", "
			}
		case len(open) > 0 && token == ",":
			open[len(open)-1].hasComma, operand = true, -1
		case len(open) > 0 && token == ":":
			open[len(open)-1].isSlice, operand = open[len(open)-1].isSubscript, -1
		case token[0] == '.' || strings.TrimSpace(token) == "":
		case startsOperand(token):
			operand = len(out)
		default:
			operand = -1
		}
		out = append(out, token)
	}
	return out
}

func startsOperand(token string) bool {
	keywords := []string{"if", "elif", "else", "in", "is", "not", "and", "or"}
	return !strings.ContainsAny(token[:1], "+-*/%~|,:=!<>") && !slices.Contains(keywords, token)
}

// measured passes an operand through the meter.
const measured = "|" + ownFilterPrefix + "measure"

// meterOperators shows the meter both sides of each product, and the input of each filter that may read all of it.
func meterOperators(tokens []string) []string {
	isProduct := func(i int) bool {
		return 0 < i && i < len(tokens)-1 && tokens[i] == "*" && tokens[i-1] != "*" && tokens[i+1] != "*"
	}
	before := make([]string, len(tokens)+1) // what goes before each token, and after the last
	for i, token := range tokens {
		switch {
		case token == "|":
			name := slices.IndexFunc(tokens[i+1:], func(token string) bool { return strings.TrimSpace(token) != "" })
			if name >= 0 && !slices.Contains([]string{"default", "d", "length", "count", "first", "last", "safe"}, tokens[i+1+name]) {
				before[i] = measured
			}
		case isProduct(i):
			if before[i] == "" {
				before[i] = "|" + ownFilterPrefix + "left"
			}
			end := i + 1 + operandLength(tokens[i+1:])
			before[end] = "|" + ownFilterPrefix + "right "
			if isProduct(end) {
				before[end] += "(true)"
			}
		}
	}
	var metered []string
	for i, token := range append(tokens, " ") {
		if before[i] != "" {
			metered = append(metered, before[i])
		}
		metered = append(metered, token)
	}
	return metered
}

// operandLength counts the tokens of the first operand, with its sign, attributes, subscripts, arguments and filters.
func operandLength(tokens []string) int {
	depth, isWhole := 0, false
	for i, token := range tokens {
		switch {
		case token == "(" || token == "[" || token == "{":
			depth++
		case depth > 0 && (token == ")" || token == "]" || token == "}"):
			depth, isWhole = depth-1, true
		case depth > 0 || token[0] == '.' || strings.TrimSpace(token) == "":
		case token == "|":
			isWhole = false
		case isWhole:
			return i
		default:
			isWhole = startsOperand(token)
		}
	}
	return len(tokens)
}

// cutCondition cuts a statement at the first "if" outside of brackets.
func cutCondition(tokens []string) (before, condition string) {
	depth := 0
	for i, token := range tokens {
		depth += strings.Count("([{", token) - strings.Count(")]}", token)
		if token == "if" && depth == 0 {
			return strings.Join(tokens[:i], ""), strings.Join(tokens[i+1:], "")
		}
	}
	return strings.Join(tokens, ""), ""
}

// writeStatement writes a tag, with the meter's calls.
func writeStatement(out *strings.Builder, tokens []string) {
	code := strings.TrimSpace(strings.Join(tokens, ""))
	target, value, assigns := strings.Cut(code, "=")
	switch keyword := codeTokens.FindString(code); {
	case keyword == "for":
		writeLoop(out, tokens)
	case keyword == "set" && assigns:
		fmt.Fprintf(out, "{%% %s= (%s)%s %%}", target, value, measured)
	case keyword == "macro":
		fmt.Fprintf(out, "{%% %s %%}{{ %senter(%s) }}", code, ownFilterPrefix, strings.Join(parameters(code), ", "))
	default:
		fmt.Fprintf(out, "{%% %s %%}", code)
	}
}

// parameters returns the names in the first line of a macro.
func parameters(macro string) (names []string) {
	depth, previous := 0, ""
	for _, token := range codeTokens.FindAllString(macro, -1) {
		if strings.TrimSpace(token) == "" {
			continue
		}
		depth += strings.Count("([{", token) - strings.Count(")]}", token)
		if depth == 1 && !strings.Contains(")]}", token) && (previous == "(" || previous == ",") {
			names = append(names, token)
		}
		previous = token
	}
	return names
}

// writeLoop writes the start of a loop. The library tests the condition of "for k, v in x if …", as Mistral's templates have
// it, before it has set the names. So one loop picks the pairs, and a second has the body, and counts only those.
func writeLoop(out *strings.Builder, tokens []string) {
	const step = ownFilterPrefix + "step()"
	loop, condition := cutCondition(tokens)
	names := pairLoop.FindStringSubmatch(loop)
	loop += measured
	switch {
	case condition == "":
		fmt.Fprintf(out, "{%% %s %%}", loop)
	case names == nil:
		fmt.Fprintf(out, "{%% %s if %s or %s %%}", loop, step, condition)
	default:
		fmt.Fprintf(out, "{%% set %[1]s = [] %%}{%% %[2]s %%}{%% if %[5]s or %[3]s %%}{%% set %[1]s_ = %[1]s.append([%[4]s]) %%}"+
			"{%% endif %%}{%% endfor %%}{%% for %[4]s in %[1]s %%}", ownFilterPrefix+"pairs", loop, condition, names[1], step)
	}
	fmt.Fprintf(out, "{{ %s }}", step)
}
