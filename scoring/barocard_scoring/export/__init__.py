"""A card as SQL, a workbook or an R function, all written from one expression tree."""
