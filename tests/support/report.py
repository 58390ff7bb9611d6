def figures_in(page, section):
    """By the label of each row of a report's table, the text of its other cells."""
    read = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText))"
    rows = page.locator(f"{section} tbody tr").evaluate_all(read)
    return {label: [" ".join(each.split()) for each in cells] for label, *cells in rows}
