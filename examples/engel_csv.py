"""Write Engel's 1857 data on the income and food spending of 235 Belgian households as a CSV."""

from statsmodels.datasets import engel

if __name__ == "__main__":
    engel.load_pandas().data.to_csv("engel.csv", index=False)
    print("Saved engel.csv")
