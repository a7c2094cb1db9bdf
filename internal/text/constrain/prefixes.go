package constrain

// byPrefix matches one of many texts, which are sorted and distinct. It merges their common starts, so that a matcher
// follows one parse and not one for each. after gives the node that follows the text with an index. If unused has a mark
// for each text, only those whose mark is not set are matched.
func (b *Builder) byPrefix(texts []string, unused marks, after func(i int) Node) Node {
	// from matches the rest of texts[i:j], which agree in their first length bytes.
	var from func(i, j, length int) Node
	from = func(i, j, length int) (here Node) {
		first, last, common := texts[i], texts[j-1], length
		for common < min(len(first), len(last)) && first[common] == last[common] {
			common++
		}
		if j-i == 1 {
			here = after(i)
		}
		for start, end := i, i+1; j-i > 1 && start < j && b.err == nil; start, end = end, end+1 {
			for len(texts[start]) > common && end < j && texts[end][common] == texts[start][common] {
				end++
			}
			here = b.or(here, from(start, end, common))
		}
		here = b.Text(first[length:common], here)
		if unused.len() > 0 {
			here = b.ifUnmarked(unused.slice(i, j), here)
		}
		return here
	}
	if len(texts) == 0 {
		return Never
	}
	return from(0, len(texts), 0)
}
